"""The first fix of a run that crashed outside any tool: what its verdict is, shows and warns of."""

from support.agents import ASK
from support.fixes import LOOP, check, false, true

DIGEST = """
    from lib import chat, service

    def count(report):
        findings = report["findings"]
        return len(findings)

    def main():
        headline = chat([{"role": "user", "content": "A headline"}])["content"]
        report = service("/data/tides")
        total = count(report)
        print("Total:", total)

    main()
"""
KEY, MAIN, TOTAL = 'report["findings"]', "\nmain()", "    total = count(report)\n"
MENDED, ASKS = (KEY, f"{KEY} or []"), "    chat([])\n"


def record(project, *source):
    project.write("lib.py", LOOP)
    project.write("agent.py", *source)
    project.cli("run", "agent.py", code=1)
    return "last"


def test_a_first_fix(project, world):
    world.data["tides"] = {"findings": None}
    quiet = "import contextlib\nquiet = contextlib.suppress(TypeError)\n"
    check(
        project,
        record(project, DIGEST),
        true("a default", "cleared", MENDED, says="  + stdout: Total: 0\n  - fails: TypeError"),
        true("then a model call", "cleared", MENDED, (TOTAL, TOTAL + ASKS), says="--live"),
        false("a model call before the failure", "diverged", (TOTAL, ASKS + TOTAL)),
        false("caught by a new module", "cleared", ("quiet.py", None, quiet), (MAIN, "\nfrom quiet import quiet\nwith quiet: main()"), says="TypeError is still raised"),
        false("another error caught", "cleared", ("return len(findings)", "try: return len(findings.all)\n    except Exception: return 0"), says="raises AttributeError"),
        false("an early return", "diverged", (TOTAL, "    return\n" + TOTAL), says="agent.py:5, no longer runs"),
        false("skipped steps", "diverged", ("    report =", "    return\n    report ="), says="has to take the recorded steps"),
    )  # fmt: skip


def test_a_model_error_that_is_tried_again_is_not_only_caught(project, world):
    world.failures = [429]
    line = "print(ask('Hello'))"
    retry = f"for _ in range(3):\n    try: {line}; break\n    except OSError: pass\nelse: sys.exit(1)"
    check(
        project,
        record(project, ASK, line + "\n"),
        false("caught", "cleared", (line, f"try: {line}\nexcept OSError: print('Sorry')"), says="only caught"),
        true("a retry", "cleared cleared", (line, retry)),
    )  # fmt: skip
