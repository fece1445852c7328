"""What recording adds to a SQLite query, in CPU time. Run it with `python benchmarks/sqlite_queries.py`."""

import json
import os
import subprocess
import sys
import tempfile

AGENT = """
import json, sqlite3, time
db = sqlite3.connect(":memory:")
db.execute("create table users (id integer primary key, email, password_hash)")
db.execute("with recursive up(n) as (select 1 union all select n + 1 from up limit 20000) "
    "insert into users select n, 'user' || n || '@example.com', hex(randomblob(16)) from up")

def seconds(statement, rows, times, read=sqlite3.Cursor.fetchall):
    start = time.process_time()
    for _ in range(times):
        read(db.execute(statement, [rows]))
    return (time.process_time() - start) / times

PLAIN, SECRET = "select id, email from users limit ?", "select * from users limit ?"
print(json.dumps({
    "1 row": seconds(PLAIN, 1, 1000),
    "20 rows": seconds(PLAIN, 20, 1000),
    "2,000 rows": seconds(PLAIN, 2000, 20),
    "20,000 rows": seconds(PLAIN, 20000, 2),
    "20,000 rows, one by one": seconds(PLAIN, 20000, 2, list),
    "1 row with a secret": seconds(SECRET, 1, 300),
    "2,000 rows with secrets": seconds(SECRET, 2000, 1),
    "20,000 rows with secrets": seconds(SECRET, 20000, 1),
}))
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "agent.py"), "w") as file:
            file.write(AGENT)
        env = os.environ | {"AGENT_REPLAY_HOME": os.path.join(folder, "home")}
        bare, recorded = (
            json.loads(subprocess.check_output([*launcher, sys.executable, "agent.py"], cwd=folder, env=env))
            for launcher in ([], [sys.executable, "-m", "otel_agent_replay", "run"])
        )
    for case, seconds in recorded.items():
        print(f"{case:28} +{(seconds - bare[case]) * 1000:9.3f} ms  {seconds / bare[case]:6.1f} times")


if __name__ == "__main__":
    main()
