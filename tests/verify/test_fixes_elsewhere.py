"""Fixes that come as a patch, for a package, for a server's request, or for a bundle from another machine."""

import shutil

from support.fixes import LOOP, check, commit, edited, false, true
from support.project import eventually, free_port, http

COUNT = 'def count(report):\n    return len(report["findings"])\n'
MAIN = 'from lib import service\nfrom .counting import count\nprint(count(service("/data/tides")))\n'
MENDED = "shop/counting.py", '"])', '"] or [])'


def record_a_package(project, world):
    world.data["tides"] = {"findings": None}
    for name, text in {"__init__": "", "__main__": MAIN, "counting": COUNT}.items():
        project.write(f"shop/{name}.py", text)
    project.write("lib.py", LOOP)
    project.write(".gitignore", "__pycache__\n")
    commit(project)
    project.cli("run", "python", "-m", "shop", code=1)


def test_a_patch_that_adds_deletes_and_renames(project, world, tmp_path):
    record_a_package(project, world)
    gone, new = ("shop/counting.py", None, None), "shop/sums/tally.py"
    imports = "shop/__main__.py", ".counting", ".sums.tally"
    fixes = [
        true("moved", "cleared", gone, imports, (new, None, COUNT.replace('"])', '"] or [])'))),
        false("only renamed", "failed", gone, imports, (new, None, COUNT)),
        false("deleted, and still imported", "failed", gone),
        false("a syntax error", "failed", ("shop/counting.py", '"])', '"] or')),
    ]  # fmt: skip
    check(project, "last", fixes[0])
    before = project.read("shop/counting.py")
    for fix in fixes:
        with edited(project, *fix.edits):
            project.shell("sh", "-c", f"git add -A && git diff --cached -M > {tmp_path}/fix.patch")
        project.shell("sh", "-c", "git add -A && rm -rf shop/sums")
        fix.edits, fix.flags = (), ("--patch", tmp_path / "fix.patch")
        check(project, "last", fix)
    assert project.read("shop/counting.py") == before and not (project.dir / "shop/sums").exists()


def test_a_bundle_in_another_folder(project, world, tmp_path):
    record_a_package(project, world)
    project.cli("export", "last", "--format", "bundle", "-o", bundle := tmp_path / "crash.bundle")
    project.dir = project.dir.rename(tmp_path / "elsewhere")
    project.env["AGENT_REPLAY_HOME"] = str(tmp_path / "another store")

    def verdict(*flags):
        [found] = project.json("verify", bundle, *flags, "--", "python", "-m", "shop", code=None)
        return found["verdict"], found["red"]

    assert verdict() == ("failed", "proved")
    project.edit(*MENDED)
    commit(project)
    assert verdict() == verdict("--base", "HEAD~") == ("cleared", "proved")
    assert verdict("--base", "HEAD") == ("diverged", "recorded")
    shutil.rmtree(project.dir / ".git")
    project.write("shop/counting.py", "def count(report):\n    try: return len(report['findings'])\n    except TypeError: return 0\n")  # fmt: skip
    assert verdict() == ("cleared", "recorded")


def test_a_request_to_a_server(project, world):
    world.data["tides"], port = {"findings": None}, free_port()
    project.write("lib.py", LOOP)
    project.write("agent.py", """
        import flask
        from lib import service
        app = flask.Flask(__name__)

        @app.get("/count")
        def count():
            findings = service("/data/tides")["findings"]
            return {"count": len(findings)}
    """)  # fmt: skip
    serve = "run", "flask", "--app", "agent", "run", "--port", port
    with project.background(*serve, until=lambda: http(f"http://127.0.0.1:{port}/count")[0] == 500):
        [run] = eventually(lambda: project.json("ls", "--failed"))
    handler = "@app.errorhandler(Exception)\ndef sorry(error):\n    return 'Sorry', 200\n@app.get"
    check(
        project,
        run["id"],
        false("an error handler", "cleared", ("@app.get", handler), says="only caught"),
        false("the route gone", "diverged", ('"/count"', '"/other"')),
        true("a default", "cleared", ('["findings"]', '["findings"] or []'), says='+ result: 200 {"count":0}'),
    )  # fmt: skip
