"""Parses one command's arguments and runs it."""

import io
import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterable

from .. import config, installation
from ..config import settings
from ..errors import AgentReplayError
from .commands import SUMMARIES, module_for, parser_for

# These read from a collector before they write to it. A `read` token would only get them to a second refusal.
_NEED_ADMIN = {"import", "expect", "verify", "fix", "fork", "experiment", "blame", "hold", "delete", "prune"}


def dispatch(name: str, argv: list[str]) -> int:
    """Run the command `name`, and return its exit code."""
    if name not in SUMMARIES:
        guess = _guess(name, SUMMARIES)
        raise AgentReplayError(f"There is no command {name!r}.{guess} `agent-replay --help` lists them.")
    if name != "run":
        installation.require_tools(f"`agent-replay {name}`")
        from ..backend.errors import command_needs_admin

        command_needs_admin.set(name in _NEED_ADMIN)
    parser = parser_for(name)
    agent: list[str] = []
    if parser.get_default("after_dashes") is not None and "--" in argv:
        at = argv.index("--")
        argv, agent = argv[:at], argv[at + 1 :]
    arguments, unexpected = parser.parse_known_args(argv)
    if unexpected:
        raise AgentReplayError(_unexpected_message(name, parser, argv, unexpected))
    arguments.after_dashes = agent
    if not (name == "run" and config.disabled()):  # the off switch works whatever else is wrong
        _check_settings()
        if name != "keygen" and (config.key() or config.key_file()):
            from ..wire import encryption

            encryption.configured()
            os.environ.update(encryption.child_variables())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code: int = module_for(name).run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise AgentReplayError(
            f"`{name}` could not finish: {error.strerror or error}{where}. "
            "Check the path, its permissions and the free space, and try again."
        ) from None
    return code


def _guess(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return "".join(f" Did you mean `{close}`?" for close in get_close_matches(word, known, 1))


def _unexpected_message(name: str, parser: ArgumentParser, argv: list[str], unexpected: list[str]) -> str:
    """Say what to do about arguments that a command does not take."""
    import shlex

    first, see_help = unexpected[0], f"`agent-replay {name} --help` lists its arguments."
    if first.startswith("-"):
        flag = first.partition("=")[0]
        return f"`{name}` has no flag {flag}.{_guess(flag, parser._option_string_actions)} {see_help}"
    if "[-- COMMAND" in (parser.usage or ""):
        at = argv.index(first)
        mended = shlex.join(["agent-replay", name, *argv[:at], "--", *argv[at:]])
        return f"`{name}` does not expect {first!r}. If it starts the agent, put -- before it:\n  {mended}"
    return f"`{name}` does not expect {first!r}. Put quotes around a value that has spaces. {see_help}"


def _check_settings() -> None:
    """Refuse a wrong setting before the command does anything.

    The modules that parse thresholds and prices are slow to import, so they load only if those are set.
    """
    settings.check()
    os.environ.update(settings.pinned())
    if not installation.has_tools():  # the recorder alone uses neither
        return
    if config.thresholds():
        from ..classify import Thresholds

        Thresholds.configured()
    if config.prices():
        from ..ingest.prices import price_steps

        price_steps([])
