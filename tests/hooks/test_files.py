"""A replay sees the disk as the recording did, and changes nothing on it."""

import shutil

from support.agents import ASK

TOOL = "from otel_agent_replay import tool\n"


def test_files_come_back_after_they_have_changed_or_gone(project):
    project.write("docs/a.txt", "first\r\nline")
    project.write("docs/deep/b.md", "second")
    project.write("app.ini", "[app]\nmode = fast")
    (project.dir / "blob.bin").write_bytes(bytes(range(256)))
    project.write(
        "agent.py",
        ASK,
        """
        import configparser, glob
        from pathlib import Path

        settings = configparser.ConfigParser()
        settings.read("app.ini")
        with open("docs/a.txt") as file:
            tell(file.name, file.readline(), file.read(), Path("blob.bin").read_bytes(), settings["app"]["mode"])
        tell(os.listdir("docs"), glob.glob("docs/**/*.md", recursive=True), list(Path("docs").rglob("*")))
        tell(list(os.walk("docs")), Path("docs/a.txt").stat().st_mtime, os.path.getsize("blob.bin"))
        tell(os.path.exists("later.txt"), Path("docs").is_dir(), open("docs/a.txt", "rb").read())
        try:
            open("later.txt")
        except FileNotFoundError as error:
            tell(str(error))
        """,
    )
    run = project.record("agent.py")
    shutil.rmtree(project.dir / "docs")
    project.write("app.ini", "[app]\nmode = slow")
    project.write("blob.bin", "other")
    project.write("later.txt", "here now")
    project.reproduces(run)


def test_what_the_recorded_run_did_to_the_disk_does_not_get_in_the_way(project):
    project.write("inbox/job.txt", "job")
    project.write("old/stale.txt", "stale")
    project.write("counter.txt", "1")
    project.write("log.txt", "earlier\n")
    project.round_trip(
        ASK,
        """
        import gzip, logging, shutil, tempfile, zipfile
        from pathlib import Path

        logging.basicConfig(filename="agent.log")
        logging.warning("hello")
        os.mkdir("out")
        with open("out/lock", "x") as lock:
            lock.write("held")
        shutil.copy("inbox/job.txt", "out/copy.txt")
        os.rename("inbox/job.txt", "out/done.txt")
        shutil.rmtree("old")
        with open("counter.txt", "r+") as counter:
            number = int(counter.read()) + 1
            counter.seek(0)
            counter.write(str(number))
        with open("log.txt", "a") as log:
            log.write("now\\n")
        with tempfile.NamedTemporaryFile("w", dir="out", delete=False) as draft:
            draft.write(ask("draft"))
        os.replace(draft.name, "out/report.txt")
        with gzip.open("out/z.gz", "wt") as packed, zipfile.ZipFile("out/z.zip", "w") as archive:
            packed.write("small")
            archive.write("counter.txt")
        Path("out/a/b").mkdir(parents=True, exist_ok=True)
        Path("out/lock").unlink()
        tell([(path, path.is_file() and path.suffix == ".txt" and path.read_text()) for path in sorted(Path("out").iterdir())])
        tell(Path("counter.txt").read_text(), Path("log.txt").read_text(), gzip.open("out/z.gz").read())
        """,
    )


def test_new_writes_land_in_an_overlay_that_later_reads_see(project):
    project.write("kept/old.txt", "old")
    run = project.round_trip(ASK, "tell(open('kept/old.txt').read())\n# more")
    more = """
import shutil, sqlite3, tempfile
from pathlib import Path
os.makedirs("new/deep")
Path("new/deep/a.txt").write_text("a")
os.symlink("deep/a.txt", "new/link")
with open("kept/old.txt", "a") as old: old.write("er")
os.chmod("kept/old.txt", 0o600)
shutil.copytree("new", "kept/copy")
os.rename("new/deep", "new/moved")
assert sorted(os.listdir("kept")) == ["copy", "old.txt"] and sorted(os.listdir("new")) == ["link", "moved"]
assert Path("kept/copy/link").read_text() == "a" and not os.path.exists("new/link")
assert Path("kept/old.txt").read_text() == "older"
assert [str(path) for path in Path("new").rglob("*.txt")] == ["new/moved/a.txt"]
shutil.rmtree("new")
assert not os.path.exists("new")
sqlite3.connect("new.db").execute("create table t (x)")
assert os.path.getsize("new.db")
print(tempfile.mkdtemp(), file=sys.stderr)
"""
    project.edit("agent.py", "# more", more)
    made = project.reproduces(run).stderr.splitlines()[0]
    assert not shutil.os.path.exists(made)


def test_an_agent_reads_back_what_it_writes_today(project):
    run = project.round_trip(
        ASK, "print('plan', file=open('plan.txt', 'w'), flush=True)\ntell(open('plan.txt').read())"
    )
    project.edit("agent.py", "'plan',", "'another plan',")
    assert "another plan" in project.diverges(run)["actual"]


def test_what_a_tool_wrote_is_seen_although_it_does_not_run(project):
    project.round_trip(
        ASK,
        TOOL,
        """
        @tool
        def fill():
            with open("notes.txt", "a") as notes:
                notes.write("from the tool")
            open("made.txt", "w").close()

        with open("notes.txt", "w") as notes:
            notes.write("from the agent, ")
        fill()
        tell(open("notes.txt").read(), os.path.exists("made.txt"))
        os.remove("made.txt")
        """,
    )
