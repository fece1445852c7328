"""Redacts a command line, in which a secret can be a separate word after the name of its option."""

from ..redact import Redactor


def redact_command(redactor: Redactor, command: list[str]) -> list[str]:
    """Return the command without secrets. `--name=value` and `--name value` are redacted by that name."""
    clean = []
    for previous, word in zip(["", *command], command, strict=False):
        option, equals, value = word.partition("=")
        if word.startswith("--") and equals:
            clean.append(f"{option}={redactor.field(option[2:], value)}")
        elif previous.startswith("--") and "=" not in previous and not word.startswith("-"):
            clean.append(redactor.field(previous[2:], word))
        else:
            clean.append(redactor.text(word))
    return clean
