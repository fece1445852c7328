"""The screen that spares most foreign text the rules changes nothing in what they find."""

import json
import random
import re

import pytest
from support.redacting import shared_cases

from otel_agent_replay.backend.secret_screen import screen
from otel_agent_replay.config.redaction import _RULES, SHAPES
from otel_agent_replay.redact import is_secret_label, is_secret_name, scrubber
from otel_agent_replay.redact.scrubber import Digits, Scrubber

SECRET = "Zq7Wm4Rt7Kq8vN2"
WORDS = sorted({word for listed in _RULES["words"].values() for word in listed.split()})
LABEL_WORDS = sorted(
    set(re.findall("[a-z2]{2,}", _RULES["patterns"]["secret_label"])) | {"totp", "cvv", "cvc"}
)
LAST_WORDS = " ".join(_RULES["words"][name] for name in ("keywords", "always", "last", "endings")).split()
NEIGHBOURS = [
    "",
    " ",
    "\n",
    "\t",
    "\0",
    "\x1b",
    '"',
    "\\",
    "%3D",
    "1__",
    "x",
    "é",
    "日本",
    "😀",
    "\ud800",
    "\u212a",
]
ASSIGNMENTS = [
    *("{}={}", "{}: {}", "{} is {}", '{} = "{}"', "--{} {}", "https://a.example/?{}={}", "x&amp;{}={}"),
    *('{{"{}": "{}"}}', '{{"name": "{}", "value": "{}"}}', '[["{}", "{}"]]', "fill('{}', '{}')"),
    *("<{0}>{1}</{0}>", '{{"{}": 481516}}'),
]


def strings_in(value):
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):
        return [json.dumps(value), *strings_in(list(value.values()))]
    return [text for item in value for text in strings_in(item)] if isinstance(value, list) else []


CORPUS = sorted(
    {text for case in shared_cases() for step in case["steps"] for text in strings_in(step["with"])}
)


def name(rng):
    last = rng.choice([LAST_WORDS, LABEL_WORDS, ["key", "pass", "pat", "code", "sig", "word"]])
    chosen = [*rng.choices(rng.choice([WORDS, LABEL_WORDS]), k=rng.randrange(3)), rng.choice(last)]
    chosen += rng.choices(WORDS, k=rng.randrange(4) // 3)
    spelled = map(rng.choice([str.lower, str.upper, str.title]), chosen)
    joined = rng.choice(["_", "-", " ", "", ".", "__", "\n", "é", "2"]).join(spelled)
    return joined.replace("k", "\u212a") if rng.random() < 0.05 else joined


def shaped(rng):
    middle = rng.choice(["", "ant-", "live_", "pt_", "AgE", "b-1", "1", "services/", "-u me:"])
    alphabet = rng.choice(["0123456789abcdef", "ABCDEFG234567", "abcXYZ019"])
    tail = "".join(rng.choices(alphabet, k=rng.choice([16, 40, 64])))
    return rng.choice(rng.choice(SHAPES)["starts"]) + middle + tail


def streamed(rng, text):
    field, size = rng.choice(["content", "text", "partial_json", "delta"]), rng.randrange(1, 4)
    pieces = [{field: text[at : at + size]} for at in range(0, len(text), size)]
    events = [json.dumps(rng.choice([piece, {"delta": piece}])) for piece in pieces[:80]]
    as_array = json.dumps([{"choices": [{"delta": {"role": "a"} | piece}]} for piece in pieces[:80]])
    return rng.choice(["\n".join(events), "".join(f"data: {event}\n\n" for event in events), as_array])


def escaped(rng, text):
    """Put the text in JSON, as one of several encoders would."""
    literal = json.dumps(text, ensure_ascii=rng.random() < 0.5)
    if (style := rng.random()) < 0.1:
        literal = literal.replace("/", "\\/")
    elif style < 0.2:
        share = rng.choice([0.05, 1])
        spelled = (
            f"\\u{ord(c):04X}" if c.isascii() and rng.random() < share else json.dumps(c)[1:-1] for c in text
        )
        literal = f'"{"".join(spelled)}"'
    message = f'{{"role": "user", "content": {literal}}}'
    other = '{"role": "system", "content": "Hello"}'
    forms = [literal, f"[{literal}]", f"[{other}, {message}]", f"[{message}, {other}]"]
    forms += [f'{{"a": {literal}, "messages": [{other}]}}', f'{{"messages": [{other}], "a": {literal}}}']
    return rng.choice(forms)


def generated(rng):
    assigned = rng.choice(ASSIGNMENTS).format(name(rng), SECRET)
    url = f"ftp://me{rng.choice(NEIGHBOURS)}:{SECRET}@host"
    text = rng.choice(
        [assigned, assigned, assigned, shaped(rng), shaped(rng), url, rng.choice(CORPUS)[:2000]]
    )
    if rng.random() < 0.5:
        text = rng.choice(NEIGHBOURS) + text + rng.choice(NEIGHBOURS)
    if rng.random() < 0.1:
        text = streamed(rng, text)
    for _ in range(rng.randrange(4)):
        text = escaped(rng, text)
    if (change := rng.random()) < 0.1:  # a cut point, or the end, falls anywhere
        at = rng.randrange(len(text) + 1)
        text = text[:at] + ('{"role"' + text[at:] if change < 0.05 else "")
    return text


def rules_found_alike(texts, patterns=()):
    """Check that a scrubber gives the same with and without the screen, and return the rules that matched."""
    spans = [[("input.value", text), ("other", f"It was {SECRET}.")] for text in texts]
    plain, screened = Scrubber(patterns, b"salt"), Scrubber(patterns, b"salt", screen)
    rules = set()
    for span, result in zip(spans, screened.spans(spans), strict=True):
        assert result == plain.texts(span), span
        rules.update(result.rules if result else ())
    return rules


def test_the_corpus_is_redacted_alike_in_every_escaping():
    rng, texts, rules = random.Random(0), [text for text in CORPUS if len(text) < 5000], set()
    for _ in range(3):
        rules |= rules_found_alike(texts)
        texts = [escaped(rng, text) for text in texts]
    assert rules >= {"URL password", "cookie", "secret-named field", "secret-named pair", "private key"}


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(1, 9))])
def test_generated_secrets_of_every_rule_are_redacted_alike(seed):
    rng = random.Random(seed)
    rules = rules_found_alike([generated(rng) for _ in range(6000)])
    assert rules >= {shape["rule"] for shape in SHAPES} | {"secret URL parameter", "secret-named number"}


def test_every_secret_name_and_label_matches():
    rng = random.Random(0)
    names = {name(rng) for _ in range(20_000)}
    secret = sorted(each for each in names if is_secret_name(each) or is_secret_label(each))
    assert len(secret) > 3000
    for texts in secret, list(map(json.dumps, secret)):
        assert [text for text, is_match in zip(texts, screen(texts), strict=True) if not is_match] == []


def test_ordinary_text_does_not_match():
    texts = [
        '{"prompt_tokens": 12}',
        "sorted(rows, key=len)",
        "else:\n    pass",
        "the author's task-list",
        "日本語",
    ]
    assert not any(screen(texts))


def test_a_text_matches_whatever_its_neighbours_are():
    texts = ["", "api", "key", "", "token", "token", "s", "é" * 9, "sk-", "a", "hf_", "://a:", "b@", "pwd"]
    assert screen(texts) == [screen([text])[0] for text in texts]
    assert [text for text in texts if screen([text])[0]] == ["token", "token", "sk-", "hf_", "pwd"]


def test_the_users_patterns_are_not_screened_out():
    assert rules_found_alike(['["order 12\\n34"]'], [re.compile(r"12\n34")]) == {"your pattern"}


def test_a_text_that_was_clean_loses_a_secret_that_is_named_later():
    screened, said = (
        Scrubber([], b"salt", screen),
        ("said", json.dumps([{"role": "user", "content": SECRET}])),
    )
    assert screened.texts([said]) is None
    assert SECRET not in screened.texts([said, ("api_key", SECRET)]).texts[0]


def conversation_spans(rng, turns):
    """Yield the spans of a history that grows, and now and then forgets its start."""
    history = []
    for _ in range(turns):
        said = rng.choice([generated(rng), f"It was {SECRET}.", f"api_key={SECRET}", "Hello", "Goodbye"])
        history = [*history[rng.random() < 0.3 :], {"role": "user", "content": said}]
        flat = [(f"messages.{at}.content", each["content"]) for at, each in enumerate(history)]
        yield [("input.value", json.dumps({"messages": history, "model": "m"})), *flat[rng.randrange(3) :]]


def test_a_span_is_redacted_alike_whatever_spans_came_before():
    rng, shared, changed = random.Random(0), Scrubber([], b"salt", screen), 0
    for span in (span for _ in range(30) for span in conversation_spans(rng, 12)):
        result = shared.texts(span)
        assert result == Scrubber([], b"salt", screen).texts(span), span
        if any(text == f"api_key={SECRET}" for _, text in span):
            assert SECRET not in "".join(result.texts)
            changed += 1
    assert changed > 100


@pytest.mark.parametrize("before", [[], [[{"role": "user", "content": "Hello"}]]])
def test_a_list_of_pairs_at_the_end_of_an_attribute_loses_its_secret(before):
    pairs = [["passwd", SECRET]]
    text = json.dumps([*before, pairs] if before else pairs)
    assert SECRET not in Scrubber([], b"salt", screen).texts([("headers", text)]).texts[0]


def test_a_number_is_secret_only_under_a_secret_label():
    named = [("llm.token_count.prompt", Digits(481516)), ("card.pin", Digits(2342))]
    count, pin = Scrubber([], b"salt", screen).texts(named).texts
    assert count == "481516" and pin != "2342"


def test_the_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(scrubber, "_MAX_CACHED", 50)
    screened = Scrubber([], b"salt", screen)
    for batch in range(20):
        screened.spans([[("a", f"text {batch} {each}")] for each in range(10)])
    assert len(screened._clean_by_hash) <= 60
