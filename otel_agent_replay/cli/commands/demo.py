"""`agent-replay demo`: records, replays and fixes a small buggy agent, with no key or network."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ... import config
from ...errors import AgentReplayError
from ...view.text import count
from ..demo import refund_agent, stand_in_model
from ..render.colours import paint

_AGENT = "refund_agent.py"
_BUG = 'order["paid"] - order["coupon"]["value"]  # the bug: not every order has a coupon'
_FIX = 'order["paid"] - (order["coupon"]["value"] if order["coupon"] else 0)'
_SLIP = 'order["paid"] * 100 - (order["coupon"]["value"] if order["coupon"] else 0)'


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It copies the agent to a scratch folder, and leaves the run in your store to explore."


def run(arguments: argparse.Namespace) -> int:
    if config.disabled():
        raise AgentReplayError("AGENT_REPLAY_DISABLED is set, so nothing would be recorded. Unset it first.")
    folder = Path(tempfile.mkdtemp(prefix="agent-replay-demo-"))
    shutil.copyfile(refund_agent.__file__, folder / _AGENT)
    session = folder.name

    _print_heading(f"1. Record a small agent that has a bug. It is in {folder}.")
    print("   Its model is a scripted stand-in on loopback, not a real one, so no key or network is needed.")
    with stand_in_model.serving() as url:
        _run_cli(
            folder,
            "run",
            "--session",
            session,
            _AGENT,
            exit_code=1,
            OPENAI_BASE_URL=url,
            no_proxy="127.0.0.1",
        )
    runs = json.loads(_run_cli(folder, "ls", "--json", "--session", session, quiet=True))
    if not runs:
        raise AgentReplayError("The demo's run was not recorded. The message above says why.")
    name, trace_id = runs[0]["id"], runs[0]["trace_id"]

    _print_heading("2. Replay it, with the stand-in stopped. The same crash comes back.")
    _run_cli(folder, "replay", name)
    emails = len((folder / "outbox.txt").read_text().splitlines())
    print(
        f"   outbox.txt holds {count(emails, 'email')}: "
        "the replay answered email_customer from the recording."
    )

    _print_heading("3. Ask about it in SQL.")
    columns = "step, kind, name, input_tokens, error.type as error"
    _run_cli(folder, "sql", f"select {columns} from steps\n    where trace_id = '{trace_id}' order by step")

    _print_heading("4. The run is now a test, and it fails.")
    _run_cli(folder, "verify", name, exit_code=1)

    _print_heading("5. Fix the bug, and see what the code does instead.")
    _edit(folder / _AGENT, _BUG, _FIX)
    print("   The crash ended the recording, so --live asks the stand-in for the rest, once.")
    with stand_in_model.serving() as url:
        _run_cli(folder, "verify", name, "--live", exit_code=3, OPENAI_BASE_URL=url, no_proxy="127.0.0.1")

    _print_heading("6. That is right, so accept it, as you would a snapshot. The test is green, offline.")
    _run_cli(folder, "verify", name, "--accept")

    _print_heading("7. A later edit refunds a hundred times too much. Nothing crashes, but the test sees it.")
    _edit(folder / _AGENT, _FIX, _SLIP)
    _run_cli(folder, "verify", name, exit_code=1)

    shutil.copyfile(refund_agent.__file__, folder / _AGENT)
    _print_heading("The run is in your store, and the agent has its first bug back. Try:")
    suggestions = {
        f"show {name}": "read it step by step",
        f"replay {name} --run-tool refund --pdb": "debug the crash where it happens",
        f"history {name}": "see each attempt, and who accepted the fix",
        "run your_agent.py": "record an agent of your own",
    }
    if config.server():
        print("   unset AGENT_REPLAY_SERVER  # the demo's run was not sent to your collector")
    for command, purpose in suggestions.items():
        print(f"   {_program_name()} {command:<{max(map(len, suggestions))}}  # {purpose}")
    return 0


def _edit(path: Path, old: str, new: str) -> None:
    path.write_text(path.read_text().replace(old, new))
    print(f"   - amount = {old}\n   + amount = {new}")


def _print_heading(text: str) -> None:
    print("\n" + paint(text, "bold"), flush=True)


def _program_name() -> str:
    """Return `agent-replay` if it is on the PATH, and otherwise its full path."""
    return (
        "agent-replay"
        if shutil.which("agent-replay")
        else shlex.quote(os.path.join(os.path.dirname(sys.executable), "agent-replay"))
    )


def _run_cli(folder: Path, *arguments: str, exit_code: int = 0, quiet: bool = False, **variables: str) -> str:
    """Run an `agent-replay` command on the local store, and stop the demo unless it exits with `exit_code`.

    With `quiet`, the command is not echoed and its stdout is returned. `variables` are added to its
    environment.
    """
    if not quiet:
        shown = " ".join(f'"{word}"' if " " in word else word for word in arguments)
        print("\n" + paint(f"$ agent-replay {shown}", "bold"), flush=True)
    result = subprocess.run(
        [sys.executable, "-m", "otel_agent_replay", *arguments],
        cwd=folder,
        env=os.environ | variables | {"AGENT_REPLAY_HOME": config.home(), "AGENT_REPLAY_SERVER": ""},
        stdin=subprocess.DEVNULL,  # at a terminal, `verify` would ask whether to accept
        stdout=subprocess.PIPE if quiet else None,
        text=True,
    )
    if result.returncode != exit_code:
        raise AgentReplayError(
            f"The demo stopped, because `{arguments[0]}` exited with {result.returncode}. See above."
        )
    return result.stdout
