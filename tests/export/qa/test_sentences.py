import pytest

from otel_agent_replay.export.qa.sentences import markdown, prose


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("19 forks (19 calls, $0.04).", "19 forks (19 calls, `$0.04`)."),
        ("It breaks “it ends well”.", "It breaks “it ends well”."),
        ("See (@octocat [a]) (y) b:)", "See (`@octocat` `[a])` `(y)` `b:)`"),
    ],
)
def test_brackets_around_several_words_stay_outside_code_spans(text, written):
    assert markdown(prose(text)) == written
