"""A run that went well passes with the recorded outcome, by whatever means, and with no other."""

import json

from support.fixes import LOOP, check, false, true
from support.world import call, say

from otel_agent_replay.wire import attributes, bundle

SHOP = """
    import logging, os, sqlite3, tempfile, uuid
    from lib import loop, service

    def pay(dollars):
        service("/payments", {"cents": dollars * 100, "id": str(uuid.uuid4())})
        with open("paid.log", "a") as log:
            log.write(f"{dollars}\\n")
        return "paid"

    db = sqlite3.connect("shop.db")
    db.execute("create table bills (n)")
    db.execute("select 1")
    db.execute("insert into bills values (5)")
    db.commit()
    answer = loop(open("prompt.txt").read(), {"pay": pay})
    report = open("report.txt", "w")
    report.write(f"{answer} with {os.environ['OPENAI_API_KEY']} in {os.getcwd()}")
    print(answer)
"""
BY_RENAME = (
    ('open("report.txt", "w")', 'tempfile.NamedTemporaryFile("w", dir=".", delete=False)'),
    ("print(answer)", 'report.close()\nos.replace(report.name, "report.txt")\nprint(answer)'),
)


def record(project, world):
    world.turns = [call("pay", dollars=5), say("Paid")]
    for name, text in {"lib.py": LOOP, "agent.py": SHOP, "prompt.txt": "Pay", "paid.log": "1\n"}.items():
        project.write(name, text)
    project.cli("run", "agent.py")
    return "last"


def test_the_same_outcome_passes_and_any_other_does_not(project, world):
    logs = (
        "import logging, os",
        "import logging\nlogging.basicConfig(filename='app.log')\nlogging.error('!')\nimport os",
    )
    renamed = ("def pay(dollars)", "def settle(dollars, memo=None)"), (": pay}", ": settle}")
    check(
        project,
        record(project, world),
        true("by other means", "passed", logs, *renamed, *BY_RENAME, ('db.execute("select 1")', "")),
        false("another report", "diverged", ("{answer} with", "Unpaid with"), says="+     Unpaid with <secret> in <folder>"),
        false("another line appended", "diverged", ("{dollars}", "0"), says="+ file: append paid.log"),
        false("a file deleted", "diverged", ("print(", "os.remove('lib.py')\nprint("), says="+ file: delete lib.py"),
        false("no commit", "diverged", ("db.commit()", ""), says="- query: COMMIT"),
        false("a prompt that was not read", "cleared", ("prompt.txt", "Pay", "Wait"), says="--fresh prompt.txt"),
    )  # fmt: skip


def test_a_recording_without_digests_is_compared_by_the_names_of_its_files(project, world, tmp_path):
    project.cli("export", record(project, world), "--format", "bundle", "-o", path := tmp_path / "run.bundle")
    contents = bundle.read(str(path))
    for span in [span for spans in contents.traces.values() for span in spans]:
        assert "Paid" not in json.dumps(span.attributes.pop(attributes.FILES, ""))
    path.write_bytes(bundle.encode(contents, "test"))
    project.dir = project.dir.rename(tmp_path / "elsewhere")
    check(
        project,
        path,
        true("saved by rename", "passed", *BY_RENAME, says="lacks the content of the files"),
        false("another name", "diverged", ("report.txt", "other.txt"), says="- file: write report.txt"),
        command=["--", "python", "agent.py"],
    )


def test_what_a_library_or_a_worker_writes_counts_and_what_has_no_digest_needs_accepting(project):
    project.write("agent.py", """
        import multiprocessing, pathlib
        from xml.etree import ElementTree

        ElementTree.ElementTree(ElementTree.Element("paid")).write("bill.xml")
        worker = multiprocessing.get_context("fork").Process(target=lambda: pathlib.Path("part").write_text("1"))
        worker.start()
        worker.join()
        pathlib.Path(".env").write_text("MODE=live")
    """)  # fmt: skip
    project.cli("run", "agent.py")
    check(
        project,
        "last",
        false("other content", "diverged", ("paid", "lost"), ("1", "2"), says="<lost />\n  - file: write part"),
        true("accepted", "passed", ("MODE=live", "MODE=dry"), flags=["--accept"], says="Not exercised"),
        false("edited again", "cleared", ("MODE=live", "MODE=off"), says="content of .env could not be checked"),
    )  # fmt: skip
