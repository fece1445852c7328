"""`agent-replay completion`: shell completion.

The shell scripts call this command for their candidates, so they never get out of date.
"""

import argparse

from ...errors import AgentReplayError
from . import SUMMARIES, parser_for

_EPILOG = """\
It completes commands, flags, their choices, and the ids of the 20 newest runs of a local store.

Examples:
  eval "$(agent-replay completion bash)"       in ~/.bashrc
  eval "$(agent-replay completion zsh)"        in ~/.zshrc, after compinit
  agent-replay completion fish | source        in ~/.config/fish/config.fish"""

# When the command prints no candidates, each shell falls back to completing file names.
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

_RUN_METAVARS = ("RUN", "OTHER", "A", "B")
_RUNS_OFFERED = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.set_defaults(after_dashes=[])
    parser.add_argument("shell", choices=list(_SCRIPTS), help="the shell to print a script for")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.after_dashes:
        print(_SCRIPTS[arguments.shell])
        return 0
    *earlier_words, prefix = arguments.after_dashes
    for word in _candidates(earlier_words, prefix):
        if word.startswith(prefix):
            print(word)
    return 0


def _candidates(earlier_words: list[str], prefix: str) -> list[str]:
    """Return the words that may follow `earlier_words`. The caller filters them by `prefix`."""
    if not earlier_words:
        return ["--help", "--version"] if prefix.startswith("-") else list(SUMMARIES)
    if earlier_words[0] not in SUMMARIES or "--" in earlier_words:
        return []
    parser = parser_for(earlier_words[0])
    # argparse has no public way to list a parser's arguments, so its private attributes are read here.
    pending_flag: argparse.Action | None = None  # the flag whose value comes next
    for word in earlier_words[1:]:
        if pending_flag:
            pending_flag = None
        elif word.startswith("-"):
            flag = parser._option_string_actions.get(word)
            pending_flag = flag if flag and flag.nargs != 0 else None
        elif (positional := _first_positional(parser)) and positional.nargs == argparse.REMAINDER:
            return []  # the rest of the line is the agent's own command
        elif positional and isinstance(positional.choices, dict):  # a subcommand, such as `audit verify`
            parser = positional.choices.get(word, parser)
    if not pending_flag and prefix.startswith("-"):
        return list(parser._option_string_actions)
    if argument := pending_flag or _first_positional(parser):
        return _run_names() if argument.metavar in _RUN_METAVARS else list(argument.choices or ())
    return []


def _first_positional(parser: argparse.ArgumentParser) -> argparse.Action | None:
    return next((action for action in parser._actions if not action.option_strings), None)


def _run_names() -> list[str]:
    """Return `last` and the recent ids that can be listed without making a key press wait."""
    from ...backend.selection import open_backend

    try:
        return ["last", *open_backend().ids_to_complete(_RUNS_OFFERED)]
    except AgentReplayError:
        return ["last"]
