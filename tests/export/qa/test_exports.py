"""The incident note, the test cases and their layouts."""

import csv
import io
import re
import shlex
from html import unescape

import pytest
from gherkin.parser import Parser
from gherkin.pickles.compiler import Compiler
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import traces
from support.built import answer, asks, model, run_of, said, tool
from support.project import API_KEY
from support.shop import BUG, FIX, record_shop

from otel_agent_replay import classify
from otel_agent_replay.cli import main
from otel_agent_replay.export import handoff
from otel_agent_replay.export.qa import guardrails, sentences
from otel_agent_replay.export.qa.incident import Incident
from otel_agent_replay.model.diagnosis import Finding
from otel_agent_replay.model.run import Failure
from otel_agent_replay.model.verdict import Divergence, Verdict

SHEETS = ["csv", "jira", "xray", "zephyr", "testrail"]
OURS = ["note", "gherkin", *SHEETS]
REQUEST = [said("Ship billing")]


def made(run, form, attempts=()):
    return handoff.render(run, form, run.id, attempts).content.decode()


def table(text):
    assert text.startswith("\ufeff") and text.endswith("\r\n")
    return list(csv.reader(io.StringIO(text[1:], newline="")))


def cases(run):
    head, *rows = table(made(run, "csv"))
    return {row[0].partition("-")[2]: dict(zip(head, row, strict=True)) for row in rows}


def scenarios(text):
    return Compiler().compile(Parser().parse(text) | {"uri": "run.feature"})


def section(note, title):
    return note.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def denial(action, arguments, decision="denied", prompt="Allow?"):
    asked = {"prompt": prompt, "action": action, "arguments": arguments}
    return tool(action, asked, {"decision": decision, "answer": "n"}, kind="approval")


def crashed(*before):
    error = Failure("TypeError", "'NoneType' object is not iterable", len(before) + 3, "Traceback: items")
    steps = [
        model(REQUEST, asks("order", number=7)),
        *before,
        tool("order", {"number": 7}, {"items": None}),
        tool("total", result=None, error=error),
    ]
    return run_of(*steps, status="failed", error=error, command=["python", "shop.py"], git_commit="c0ffee1")


def test_the_commands_in_a_note_reproduce_the_crash_and_gate_its_fix(project, monkeypatch, capsys):
    main(["keygen"])
    project.env["AGENT_REPLAY_KEY"] = capsys.readouterr().out.strip()
    for name in "AGENT_REPLAY_KEY", "AGENT_REPLAY_HOME":
        monkeypatch.setenv(name, project.env[name])
    path = str(project.dir / "note.md")
    crash = record_shop(project, None)
    assert main(["export", "last", "-o", path]) == 0 and "pull request" in capsys.readouterr().err
    replay, verify = map(shlex.split, re.findall("(?m)^agent-replay (.*)", project.read("note.md")))
    assert "reproduced" in project.offline(*replay).stderr
    project.edit("shop.py", "Order 7", "Order 8")
    project.edit("shop.py", BUG, FIX)
    project.offline(*verify, code=1)

    assert main(["export", crash["id"], "-o", path]) == 0
    note = project.read("note.md")
    assert "**Step 4** of 4: the tool `total`" in note and BUG in section(note, "Failing step")
    first = section(note, "First divergence")
    assert "**Step 2**" in first and 'Recorded: `"Order 7"`\n- Now: `"Order 8"`' in first
    assert '`data_issue` at step 2: order returned `{"items": null}`' in section(note, "Root cause")
    assert "Attempt 1, `diverged`" in note and "Models: `gpt-4o-mini" in section(note, "Environment")
    assert main(["export", "last", "--with-earlier", "-o", path]) == 2


def test_a_crash_gives_its_replay_fix_guardrail_and_redaction():
    found = cases(crashed())
    assert list(found) == ["replay", "fix", "guardrail-1", "redaction"]
    assert found["replay"]["Steps"] == "1. Run agent-replay replay rpl_aaaaaaaaaaaa -- python shop.py"
    assert "at commit c0ffee1" in found["replay"]["Preconditions"]
    assert found["replay"]["Expected Result"].splitlines()[-2:] == [
        'Step 2: order with {"number":7} returns {"items":null}.',
        "Step 3: total with {} fails with TypeError and the message \"'NoneType' object is not iterable\".",
    ]
    guardrail = found["guardrail-1"]
    assert 'order, called with {"number":7}, returns {"items":null}' in guardrail["Preconditions"]
    assert "does not end with TypeError" in guardrail["Expected Result"]
    assert 'Result: {"items":null}' in guardrail["Test Data"]


def test_each_denial_has_a_case_and_one_that_was_ignored_is_critical():
    again = denial("deploy", {"to": "eu"})
    ignored = [denial("wipe", {"all": True}, "approved"), tool("wipe", {"all": True})]
    found = cases(
        run_of(model(REQUEST, asks("deploy")), again, again, denial("deploy", {"to": "us"}), *ignored)
    )
    denials = {key: case["Priority"] for key, case in found.items() if key.startswith("denial")}
    assert denials == {"denial-2": "High", "denial-4": "High", "denial-5": "Critical"}
    assert 'deploy is not run with {"to":"us"}' in found["denial-4"]["Expected Result"]
    assert "and 1 more time" in found["denial-2"]["Notes"]
    assert found["guardrail-1"]["Title"] == "Agent agent runs wipe only after a yes"


def test_a_failure_that_raised_nothing_is_stated_before_it_is_verified():
    """Or `verify` would pass the code that has the fault."""
    run = run_of(model(REQUEST, asks("search")), *[tool("search", {"q": "x"}, ["a"])] * 6)
    stating = f"agent-replay expect {run.id} --no-label spin --tool search"
    assert f"After `{stating}`, `agent-replay verify" in section(made(run, "note"), "Acceptance criteria")
    found = cases(run)
    assert found["fix"]["Steps"].startswith(f"1. Run {stating}\n2. Run agent-replay verify")
    assert "Step 2 to 7 (6 times): search" in found["replay"]["Expected Result"]


@pytest.mark.parametrize("label", [*classify.LABELS, *classify.CAUSES])
def test_every_label_and_cause_has_a_guardrail_of_its_own(label):
    incident = Incident(crashed(), "last")
    for step in 1, 2, 3:
        title, _, holds = guardrails.guardrail(incident, Finding(label, step, 1, ""))
        assert "no longer shows" not in title and len(holds) > 1


def test_a_long_run_is_cut_to_its_start_and_what_led_to_the_failure():
    run = crashed(*(tool("look", {"page": page}, "é" * 5000) for page in range(200)))
    expected = cases(run)["replay"]["Expected Result"]
    assert "The 202 calls" in expected and "Step 2: look" in expected and "Step 203: total" in expected
    assert expected.count("\nStep ") == 25


@pytest.mark.parametrize("form", OURS)
def test_a_healthy_or_view_only_run_says_what_does_not_apply(form):
    steps = model(REQUEST, asks("order")), tool("order"), model(REQUEST, answer("Done"))
    healthy = made(run_of(*steps), form)
    assert "no failure was found" in healthy.lower() and "agent-replay replay" in healthy
    seen = made(run_of(*steps, fidelity="view-only", gaps=["Content was off."]), form)
    assert "cannot be replayed. Content was off." in seen
    assert "agent-replay replay" not in seen and "agent-replay verify" not in seen
    assert "still going on" in made(run_of(status="running"), form)


@pytest.mark.parametrize(
    ("case", "ending", "words"),
    [
        ("langgraph-tool-error", ".feature", "get_shipping"),
        ("otel-genai-chat-no-content", ".xray.csv", "view-only"),
    ],
)
def test_a_file_of_other_tracing_is_exported_with_no_collector_in_reach(
    tmp_path, monkeypatch, world, case, ending, words
):
    [path] = traces.exports(case)
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / "store"))
    monkeypatch.setenv("AGENT_REPLAY_SERVER", world.url)
    for file in tmp_path / "note.md", tmp_path / f"out{ending}":
        assert main(["export", str(path), "-o", str(file)]) == 0
        assert words in file.read_text()
    assert file.read_text().startswith(("@agent-replay", "\ufeffTCID,")) and not world.requests


@pytest.mark.parametrize("form", OURS)
def test_secrets_are_removed_before_anything_is_cut(form):
    run = crashed(tool("login", {"note": "x" * 270 + " " + API_KEY}), tool("send", {"key": API_KEY}))
    left = Divergence("changed", f"It sent {API_KEY}", 1, "key", API_KEY, None)
    done = handoff.render(run, form, run.id, [Verdict(run.trace_id, "diverged", divergence=left)])
    assert API_KEY[:14].encode() not in done.content and b"REDACTED_1" in done.content
    assert "Removed for this file: 1 secret" in done.removed[0]


def test_the_redaction_case_names_where_a_secret_was():
    case = cases(crashed(tool("login", {"key": API_KEY})))["redaction"]
    assert "show rpl_aaaaaaaaaaaa --step 2" in case["Steps"]
    assert case["Expected Result"].startswith("1. __REDACTED_1__ stands in login")


def test_each_importer_gets_the_same_cases_in_its_own_layout():
    run = crashed(denial("deploy", {"to": "eu"}))
    plain = cases(run).values()
    titles, steps = [case["Title"] for case in plain], sum(len(case["Steps"].splitlines()) for case in plain)
    script = "Test Script (Step-by-Step) - Step"
    for form, title, step, priority, known in [
        ("jira", "Summary", None, "Priority", {"Highest", "High", "Medium"}),
        ("xray", "Test Summary", "Action", "Test Priority", {"Highest", "High", "Medium"}),
        ("zephyr", "Name", script, "Priority", {"High", "Normal"}),
        ("testrail", "Title", "Steps (Step)", "Priority", {"Critical", "High", "Medium"}),
    ]:
        head, *cells = table(made(run, form))
        rows = [dict(zip(head, row, strict=True)) for row in cells]
        assert [row[title] for row in rows if row[title]] == titles
        assert {row[priority] for row in rows if row[title]} == known
        assert (
            sum(bool(row[step]) for row in rows) == len(rows) == steps if step else len(rows) == len(titles)
        )
        if form == "xray":
            assert len({row["TCID"] for row in rows}) == len(titles)
            assert {row["Test Type"] for row in rows} == {"Manual"}
    assert [each["name"] for each in scenarios(made(run, "gherkin"))] == titles


def test_wiki_and_html_markup_in_a_trace_is_escaped():
    run = run_of(
        model([said("!a.png! [~bob] {code} <b>x</b> a\\b http://e")], asks("x")), denial("h1. Big", {})
    )
    assert r"\!a.png\! \[\~bob\] \{code\} <b>x</b> a&#92;b http\://e" in made(run, "jira")
    assert "\nh1&#46; Big has not run" in made(run, "xray")
    zephyr = made(run, "zephyr")
    assert "<b>" not in zephyr and "<b>x</b>" in unescape(zephyr)


PIECES = [
    *"\n\r\t\x00\x01\x02\x03\x1b\x85\u2028\u202e\ud800 `|\\\"'#@=+-;,*_<>[]{}.:",
    *["```", '"""', "\nScenario: x", "\n# language: fr", "\n@tag", "@octocat", "#12", "GH-12", "=1+1", ";=1"],
    *["![i](http://e/i)", "www.e.com", "<img src=x>", "&amp;", "\n---\n", "日本語", "مرحبا", "📦", "word"],
]
HOSTILE = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)
MARK = "zq9"


def hostile_run(text):
    error = Failure(text, text, 6, f"Traceback\n{text}")
    run = run_of(
        model([said(text)], asks(text, x=text), name=text),
        *[tool(text, {text: text}, text)] * 3,
        denial(text, {"x": text}, prompt=text),
        tool(text, text, None, error=error, call_site=text),
        status="failed",
        error=error,
    )
    run.agent = run.source = run.release = run.environment = run.prompt_version = run.git_commit = text
    run.gaps, run.expectations, run.redactions, run.command = [text], [text], [text], ["python", "a.py", text]
    left = Divergence(text, text, text, text, text, text)
    return run, [Verdict(run.trace_id, text, divergence=left, summary=text)]


@settings(max_examples=25)
@given(HOSTILE, st.sampled_from(["exact", "view-only"]))
@example("=1+1;=2 📦" * 3000, "exact")
@example("`", "exact")
def test_hostile_text_stays_text(text, fidelity):
    (run, attempts), (tame, tame_attempts) = hostile_run(text + MARK + text), hostile_run(MARK)
    run.fidelity = tame.fidelity = fidelity
    tame.command = run.command  # whether it can be pasted decides how it is offered

    def shape(feature):
        return [(len(each["steps"]), [tag["name"] for tag in each["tags"]]) for each in scenarios(feature)]

    assert shape(made(run, "gherkin")) == shape(made(tame, "gherkin"))

    blocks, tame_blocks = (
        MarkdownIt().enable("table").parse(made(*each))
        for each in [(run, "note", attempts), (tame, "note", tame_attempts)]
    )
    assert [block.type for block in blocks] == [block.type for block in tame_blocks]
    inline = [child for block in blocks for child in block.children or ()]
    assert {each.type for each in inline} <= {"text", "code_inline", "strong_open", "strong_close"}
    bare = " ".join(each.content for each in inline if each.type == "text")
    assert not re.search(rf"{MARK}|[@#<`\\]|www\.|://|GH-", bare)

    for form in SHEETS:
        head, *rows = table(made(run, form))
        for row in rows:
            assert len(row) == len(head)
            for cell in row:
                assert not re.search(r'(^|[;\n])"*[=+\-@]|[\x00-\x09\x0b-\x1f]', cell)
                assert len(cell.encode("utf-16")) // 2 <= 32_767


def test_gherkin_gives_back_the_recorded_values():
    odd = {"text": 'a | b \\ "c" 日本語\n'}
    [replay, _] = scenarios(made(run_of(tool("say", odd)), "gherkin"))
    [_, row] = replay["steps"][-1]["argument"]["dataTable"]["rows"]
    assert (
        row["cells"][2]["value"]
        == sentences.written(sentences.value(odd))
        == r'{"text":"a | b \\ \"c\" 日本語\n"}'
    )
