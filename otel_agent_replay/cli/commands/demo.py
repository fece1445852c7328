"""`agent-replay demo`."""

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
from ...edits.patches import unified
from ...errors import AgentReplayError
from ...view.text import count
from ..demo import refund_agent, stand_in_model
from ..render.output import paint

_AGENT = "refund_agent.py"
_BUG = 'order["coupon"]["value"]  # the bug: not every order has a coupon'
_FIX = '(order["coupon"]["value"] if order["coupon"] else 0)'


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It copies the agent to a scratch folder, and leaves the run in your store to explore."


def run(arguments: argparse.Namespace) -> int:
    if config.disabled():
        raise AgentReplayError("AGENT_REPLAY_DISABLED is set, so nothing would be recorded. Unset it first.")
    folder = Path(tempfile.mkdtemp(prefix="agent-replay-demo-"))
    shutil.copyfile(refund_agent.__file__, folder / _AGENT)
    session = folder.name

    _say(f"1. Record a small agent that has a bug. It is in {folder}.")
    print("   Its model is a scripted stand-in on loopback, not a real one, so no key or network is needed.")
    with stand_in_model.serving() as url:
        _command(
            folder, "run", "--session", session, _AGENT, code=1, OPENAI_BASE_URL=url, no_proxy="127.0.0.1"
        )
    found = json.loads(_command(folder, "ls", "--json", "--session", session, quiet=True))
    if not found:
        raise AgentReplayError("The demo's run was not recorded. The message above says why.")
    name, trace_id = found[0]["id"], found[0]["trace_id"]

    _say("2. Replay it, with the stand-in stopped. The same crash comes back.")
    _command(folder, "replay", name)
    sent = len((folder / "outbox.txt").read_text().splitlines())
    print(
        f"   outbox.txt holds {count(sent, 'email')}: the replay answered email_customer from the recording."
    )

    _say("3. Ask about it in SQL.")
    columns = "step, kind, name, input_tokens, error.type as error"
    _command(folder, "sql", f"select {columns} from steps\n    where trace_id = '{trace_id}' order by step")

    _say("4. Gate on it. The code still has the bug, so the gate is shut.")
    _command(folder, "verify", name, code=1)

    _say("5. Write a fix, as fix.patch.")
    source = (folder / _AGENT).read_text()
    patch = unified(_AGENT, source, source.replace(_BUG, _FIX))
    (folder / "fix.patch").write_text(patch)
    print("\n".join(f"   {line}" for line in patch.splitlines() if line.startswith(("- ", "+ "))))

    _say("6. Verify it. The crash ended the recording, so --live asks the stand-in for the rest, once.")
    with stand_in_model.serving() as url:
        _command(
            folder,
            "verify",
            name,
            "--patch",
            "fix.patch",
            "--live",
            OPENAI_BASE_URL=url,
            no_proxy="127.0.0.1",
        )

    _say("7. From now on the gate is offline, and green for this fix.")
    _command(folder, "verify", name, "--patch", "fix.patch")

    _say("The run is in your store. Try:")
    ideas = {
        f"show {name}": "read it step by step",
        f"replay {name} --run-tool refund --pdb": "debug the crash where it happens",
        f"history {name}": "see the attempts to fix it",
        "run your_agent.py": "record an agent of your own",
    }
    if config.server():
        print("   unset AGENT_REPLAY_SERVER  # the demo's run was not sent to your collector")
    for idea, purpose in ideas.items():
        print(f"   {_program()} {idea:<{max(map(len, ideas))}}  # {purpose}")
    return 0


def _say(text: str) -> None:
    print("\n" + paint(text, "bold"), flush=True)


def _program() -> str:
    """How to type this command here."""
    return (
        "agent-replay"
        if shutil.which("agent-replay")
        else shlex.quote(os.path.join(os.path.dirname(sys.executable), "agent-replay"))
    )


def _command(folder: Path, *words: str, code: int = 0, quiet: bool = False, **variables: str) -> str:
    if not quiet:
        shown = " ".join(f'"{word}"' if " " in word else word for word in words)
        print("\n" + paint(f"$ agent-replay {shown}", "bold"), flush=True)
    result = subprocess.run(
        [sys.executable, "-m", "otel_agent_replay", *words],
        cwd=folder,
        env=os.environ | variables | {"AGENT_REPLAY_HOME": config.home(), "AGENT_REPLAY_SERVER": ""},
        stdout=subprocess.PIPE if quiet else None,
        text=True,
    )
    if result.returncode != code:
        raise AgentReplayError(
            f"The demo stopped, because `{words[0]}` exited with {result.returncode}. See above."
        )
    return result.stdout
