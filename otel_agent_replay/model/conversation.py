"""Reconstructs what a model was sent, for a run that was read from a session log."""

from .kinds import Kind
from .message import Message, Role
from .run import Run, Step


def conversation(run: Run, step: Step) -> list[Message]:
    """Return all the messages that the log shows a model step was sent, oldest first.

    A compaction by the same agent drops the messages before it, except for system messages.
    """
    # Steps share message objects, so keying by identity keeps each message once.
    messages: dict[int, Message] = {}
    for earlier in run.steps[: step.step - 1]:
        if earlier.parent != step.parent:  # it belongs to another agent
            continue
        if earlier.kind == Kind.COMPACTION and not earlier.error:
            messages = {key: message for key, message in messages.items() if message["role"] == Role.SYSTEM}
        elif earlier.kind == Kind.MODEL:
            for message in [*(earlier.input or ()), *(earlier.output or ())]:
                messages[id(message)] = message
    for message in step.input or ():
        messages[id(message)] = message
    return list(messages.values())
