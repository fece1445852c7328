"""The flags that say how a run may continue past its recording, which several commands share."""

import argparse
import json
import math
from contextlib import suppress
from typing import Any

from ...errors import AgentReplayError
from ...verify.options import LiveOptions


def add_arguments(parser: argparse.ArgumentParser, *, samples: bool = True) -> None:
    """Add the flags. `samples` is False for a command that chooses the number of samples itself."""
    about = "These say how a run goes on past its recording. By default, no tool acts on the world."
    group = parser.add_argument_group("live flags", about)
    for flag, metavar, purpose in (
        ("--stub-tool", "NAME=JSON", "answer this tool with this result"),
        ("--allow-tool", "NAME", "let this tool run for real, with its side effects"),
        ("--run-tool", "NAME", "run this tool's code, but let none of its effects out"),
        ("--env", "NAME=VALUE", "replace a recorded environment variable"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=purpose)
    reads_help = "make a GET request or a read-only query for real, if the recording lacks it"
    group.add_argument("--allow-reads", action="store_true", help=reads_help)
    if samples:
        group.add_argument("--samples", type=int, metavar="K", help="continue with live calls K times")
    else:
        parser.set_defaults(samples=None)
    group.add_argument(
        "--max-cost", type=float, metavar="USD", help="make no live call that could exceed this total"
    )
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="stop an agent that takes longer")


def add_changes(parser: argparse.ArgumentParser) -> None:
    """Add the flags that change what a model is sent."""
    group = parser.add_argument_group("model flags")
    model_help = "use another model, which must speak the recorded protocol unless the run is a session log"
    group.add_argument("--model", metavar="NAME", help=model_help)
    group.add_argument("--system", metavar="TEXT", help="use another system prompt")
    set_help = "set an option, as in temperature=0. K may be dotted, and V is JSON, text, or null to unset"
    group.add_argument("--set", action="append", default=[], metavar="K=V", help=set_help)


def live_options_from(arguments: argparse.Namespace) -> LiveOptions:
    for flag in "samples", "max_cost", "timeout":
        if (value := getattr(arguments, flag)) is not None and not 0 < value < math.inf:
            raise AgentReplayError(f"--{flag.replace('_', '-')} must be a number above 0.")
    stubs = {
        name: json_of(text, f"--stub-tool {name}=")
        for name, text in pairs(arguments.stub_tool, "--stub-tool NAME=JSON").items()
    }
    if both := stubs.keys() & set(arguments.allow_tool):
        raise AgentReplayError(f"The tool {min(both)} is both stubbed and allowed to run. Choose one.")
    variables = pairs(arguments.env, "--env NAME=VALUE")
    return LiveOptions(
        stubs=stubs,
        allowed=arguments.allow_tool,
        run_tools=arguments.run_tool,
        allow_reads=arguments.allow_reads,
        samples=arguments.samples,
        max_cost=arguments.max_cost,
        timeout=arguments.timeout,
        variables=variables,
    )


def settings_from(given: list[str]) -> dict[str, Any]:
    """Parse the values of --set: each as JSON if it is valid JSON, and otherwise as text."""
    settings: dict[str, Any] = pairs(given, "--set K=V")
    for name, text in settings.items():
        with suppress(ValueError, RecursionError):
            settings[name] = json.loads(text)
    return settings


def pairs(given: list[str], form: str) -> dict[str, str]:
    """Parse NAME=VALUE arguments. `form` shows the expected form in the error message."""
    if bad := [each for each in given if each.find("=") < 1]:
        raise AgentReplayError(f"{bad[0]!r} is not of the form {form}.")
    return dict(each.split("=", 1) for each in given)


def json_of(text: str, flag: str) -> Any:
    """Parse a flag's JSON value. `flag` is what precedes the value on the command line, for the error."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AgentReplayError(
            f"""{flag.strip()} needs JSON ({error}). A string needs its own quotes: {flag}'"sent"'"""
        ) from None
