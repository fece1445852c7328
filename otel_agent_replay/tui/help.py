"""The keys, and what the figures mean."""

from . import theme
from .blocks import Block, Content, heading

_SECTIONS: dict[str, dict[str, str]] = {
    "Move": {
        "← →": "Previous and next step",
        "↑ ↓": "Move in the list, or scroll a pane. Also by page, Home and End",
        "g": "Go to a step by its number",
        "n N": "Next and previous error or finding, match, or difference",
        "/": "Search all content. n and N then go by matches, until esc",
        "tab": "Next pane",
    },
    "Look": {
        "enter": "Fill the screen with a pane",
        "u": "Unfold long values, or fold them again",
        "c": "The whole context of this step",
        "i": "The run's summary, diagnosis and gaps",
        "t": "Timeline",
        "d": "Compare with another run. There, a and b open either one",
    },
    "Do": {
        "e": "Export to one HTML file, without secrets",
        "r": "Reload a run that is still going",
        "esc": "Clear the search, or go back",
        "q": "Quit",
    },
    "Read": {
        "✗ ▲": "A step that failed, and one with a finding",
        "iteration": "The main agent's model calls so far",
        "$0.12+": "Some calls so far have no known price",
        "cache hits": "The share of input tokens so far that were read from the cache",
        "efficiency": "Of the uncached input tokens, the share that was new",
    },
}


def manual() -> Content:
    content: Content = []
    for title, keys in _SECTIONS.items():
        content += heading(title)
        content += [Block(does, label=key.ljust(12), label_style=theme.ACCENT) for key, does in keys.items()]
    return content
