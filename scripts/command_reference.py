"""Write docs/reference/commands.md from the commands' parsers: python scripts/command_reference.py

The part of the page above MARKER is kept by hand. The rest is built from the parsers' actions and not with
argparse's formatter, whose output differs between releases of Python.
"""

import argparse
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from otel_agent_replay.cli.commands import COMMANDS, SUMMARIES, parser_for

PAGE = Path(__file__).parents[1] / "docs/reference/commands.md"
MARKER = "<!-- scripts/command_reference.py writes the rest of this page from the help texts. -->\n"
Group, Subcommands = argparse._ArgumentGroup, argparse._SubParsersAction


def prose(text: str) -> str:
    """Turn help text into Markdown, with each bare flag as code."""
    return re.sub(r"`[^`]*`|(?<![\w-])(--[a-z-]*)", lambda found: f"`{found[0].strip('`')}`", text)


def placeholder(action: argparse.Action) -> str:
    """Return what stands for an argument's value, such as `FILE` or `csv|jsonl`."""
    return str(action.metavar or "|".join(action.choices or ()) or action.dest.upper())


def spelling(action: argparse.Action) -> str:
    """Return an argument as it is typed, such as `--output FILE` or `[RUN...]`."""
    if action.option_strings:
        flag = action.option_strings[-1]
        return flag if action.nargs == 0 else f"{flag} {placeholder(action)}"
    forms = {"?": "[{}]", "*": "[{}...]", "+": "{}...", argparse.REMAINDER: "{}..."}
    return forms.get(str(action.nargs), "{}").format(placeholder(action))


def synopsis(parser: argparse.ArgumentParser, actions: list[argparse.Action]) -> str:
    required = [spelling(each) for each in actions if each.required or not each.option_strings]
    options = ["[options]"] if len(required) < len(actions) else []
    return parser.usage or " ".join([parser.prog, *required, *options])


def row(action: argparse.Action) -> str:
    names = ", ".join(f"`{name}`" for name in [*action.option_strings[:-1], spelling(action)])
    meaning = prose((action.help or "") % vars(action))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in (names, meaning)) + " |"


def epilog(text: str) -> Iterator[str]:
    """Yield the paragraphs of an epilog. Its indented lines are examples, and become code blocks."""
    for index, part in enumerate(re.split(r"(?m)((?:^  .*\n?)+)", text)):
        if index % 2:
            yield f"```text\n{textwrap.dedent(part).rstrip()}\n```"
        elif part.strip():
            yield prose(part.strip())


def table(actions: list[argparse.Action]) -> str:
    return "\n".join(["| Argument | Meaning |", "|---|---|", *map(row, actions)])


def shared_groups(parser: argparse.ArgumentParser) -> dict[str, Group]:
    """Return the groups after argparse's own two, by title. Each holds flags that commands share."""
    return {str(group.title): group for group in parser._action_groups[2:]}


def group_link(title: str, group: Group, whole: Group) -> str:
    """Return a link to a shared group. If a command takes only some of its flags, the link says which."""
    link = f"the [{title}](#{title.replace(' ', '-')})"
    own, every = ([f"`{each.option_strings[-1]}`" for each in it._group_actions] for it in (group, whole))
    if not (lacking := [flag for flag in every if flag not in own]):
        return link
    word, flags = ("without", lacking) if len(lacking) < len(own) else ("only", own)
    return f"{link} ({word} {', '.join(flags)})"


def section(parser: argparse.ArgumentParser, summary: str, shared: dict[str, Group]) -> Iterator[str]:
    """Yield the paragraphs that describe a command, and then those of its actions, such as `token list`."""
    _, *names = parser.prog.split()
    actions = [each for each in parser._actions if each.dest != "help" and each.help != argparse.SUPPRESS]
    groups = shared_groups(parser)
    grouped = [each for group in groups.values() for each in group._group_actions]
    yield f"{'#' * (len(names) + 1)} {' '.join(names)}"
    yield prose(f"{summary[0].upper()}{summary[1:]}.")
    yield f"```text\n{synopsis(parser, actions)}\n```"
    if own := [each for each in actions if not isinstance(each, Subcommands) and each not in grouped]:
        yield table(own)
    if groups:
        *others, last = (group_link(title, group, shared[title]) for title, group in groups.items())
        yield f"It also takes {', '.join(others)}{' and ' * bool(others)}{last}."
    yield from epilog(parser.epilog or "")
    for action in actions:
        if isinstance(action, Subcommands):
            for choice in action._choices_actions:
                yield from section(action.choices[choice.dest], choice.help or choice.dest, shared)


def page() -> str:
    """Return the page as it should be."""
    head, marker, _ = PAGE.read_text().partition(MARKER)
    parsers = {name: parser_for(name) for name in SUMMARIES}
    index = ["| Purpose | Commands |", "|---|---|"]
    for purpose, names in COMMANDS.items():
        index.append(f"| {purpose} | {', '.join(f'[`{name}`](#{name})' for name in names)} |")
    parts = [head + marker + "\n## All commands", "\n".join(index)]
    shared: dict[str, Group] = {}  # the fullest group of each title
    for parser in parsers.values():
        for title, group in shared_groups(parser).items():
            shared[title] = max(shared.get(title, group), group, key=lambda each: len(each._group_actions))
    for name, parser in parsers.items():
        parts += section(parser, SUMMARIES[name], shared)
    parts.append("## Shared flags")
    for title, group in shared.items():
        parts += [f"### {title.capitalize()}", *epilog(group.description or ""), table(group._group_actions)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
