"""`agent-replay completion`. The scripts only ask this command, so they never fall behind it."""

import argparse

from ... import config
from ...errors import AgentReplayError
from .. import BY_NAME
from ..dispatch import parser_for

_EXAMPLES = """\
Examples:
  eval "$(agent-replay completion bash)"       in ~/.bashrc
  eval "$(agent-replay completion zsh)"        in ~/.zshrc, after compinit
  agent-replay completion fish | source        in ~/.config/fish/config.fish"""

# Where nothing is offered, each shell completes file names.
_SCRIPTS = {
    "bash": """\
_agent_replay() {
    COMPREPLY=($(agent-replay completion bash -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _agent_replay agent-replay""",
    "zsh": """\
_agent_replay() {
    compadd -- $(agent-replay completion zsh -- "${(@)words[2,CURRENT]}" 2>/dev/null) || _files
}
compdef _agent_replay agent-replay""",
    "fish": """\
function __agent_replay
    set -l begun (commandline -ct)
    agent-replay completion fish -- (commandline -opc)[2..] "$begun" 2>/dev/null
end
complete -c agent-replay -a '(__agent_replay)'""",
}

_NAMES_A_RUN = ("RUN", "OTHER", "A", "B")
_RUNS_OFFERED = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.set_defaults(after_dashes=[])
    parser.add_argument("shell", choices=list(_SCRIPTS), help="the shell to print a script for")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.after_dashes:
        print(_SCRIPTS[arguments.shell])
        return 0
    *before, begun = arguments.after_dashes
    for word in _candidates(before, begun):
        if word.startswith(begun):
            print(word)
    return 0


def _candidates(before: list[str], begun: str) -> list[str]:
    if not before:
        return ["--help", "--version"] if begun.startswith("-") else list(BY_NAME)
    if before[0] not in BY_NAME or "--" in before:
        return []
    parser = parser_for(before[0])
    awaited: argparse.Action | None = None
    for word in before[1:]:
        if awaited:
            awaited = None
        elif word.startswith("-"):
            flag = parser._option_string_actions.get(word)
            awaited = flag if flag and flag.nargs != 0 else None
        elif (plain := _positional(parser)) and plain.nargs == argparse.REMAINDER:
            return []  # the agent's own command
        elif plain and isinstance(plain.choices, dict):
            parser = plain.choices.get(word, parser)
    if not awaited and begun.startswith("-"):
        return list(parser._option_string_actions)
    if wanted := awaited or _positional(parser):
        return _runs() if wanted.metavar in _NAMES_A_RUN else list(wanted.choices or ())
    return []


def _positional(parser: argparse.ArgumentParser) -> argparse.Action | None:
    return next((action for action in parser._actions if not action.option_strings), None)


def _runs() -> list[str]:
    """Only what a local store has already taken in: a key press must not wait on assembly or the network."""
    from ...model.run import replay_id
    from ...store.store import Store

    if config.server() or config.store():
        return ["last"]
    try:
        with Store(config.home()) as store:
            return ["last", *(replay_id(entry.trace_id) for entry in store.catalog.latest(_RUNS_OFFERED))]
    except AgentReplayError:
        return ["last"]
