"""Both redactors give the same results on a seeded corpus."""

import json
import random
import subprocess
from itertools import pairwise

from support.answers import STREAMS, answer
from support.redacting import FOLDER, run, shared_cases

NAMES = "password token Token api_key apiKey DB_PASS key sig auth Cookie Set-Cookie Authorization MEMORY_KEY --password max_tokens secret name pin value text element"
VALUES = "hunter22 p@ss/w0rd a%20b%C3%A9x1 chat_history abc postgres SecretStr ${X} os.env.KEY sésame-ouvre 😀😀😀😀1a sid=a1b2c3d4; 415-555-0132 bo@example.com 4111111111111111 __REDACTED_9__ Password #pin 4821 Ym86aHVudGVyMjI="
JOINERS = [
    "=",
    ": ",
    " = ",
    '="',
    "='",
    '": "',
    '\\": \\"',
    " is ",
    " ",
    ":=",
    "=`",
    ": Bearer ",
    ": str = '",
]
MARKS = [*"\"'`\\\n\r\t ?&#,;.{}[]()/é\xa0İ٣", "\\n", "\\u00e9", "\\U0001F600", "\\ud83d\\ude00", "\ud800", "// ", "/*", "*/", '"""', "export ", "://bo:", "@", "data: ", "\n\n"]  # fmt: skip
PATTERNS = [r"\b\d{3}-\d+", r"(?i)HUNTER(\w+)", r"^\w+$", r"(?m)^[^\W\d]{,3}+\S", r"(?<=\s)(?P<a>\w)(?P=a)?.", r"(?i:Sé)s[a-m]*?e|(?>x*)", r"(?xs) a . b # c"]  # fmt: skip


def corpus(seed, size):
    dice = random.Random(seed)
    pick = dice.choice
    lines = [step["with"][0] for case in shared_cases() for step in case["steps"] if step["do"] == "text"]

    def piece():
        assigned = pick(NAMES.split()) + pick(JOINERS) + pick(VALUES.split())
        return pick([assigned, assigned, pick(MARKS), pick(MARKS), pick(VALUES.split()), pick(lines)])

    def text():
        return "".join(piece() + pick(["", " ", "\n", '"', "'"]) for _ in range(dice.randrange(5)))

    def data(depth=0):
        kind = dice.randrange(6) if depth < 3 else 0
        if kind < 2:
            return pick([text(), pick(VALUES.split()), None, 4, 4821])
        if kind == 2:
            return [data(depth + 1) for _ in range(dice.randrange(3))]
        return document(depth + 1) if kind == 3 else {pick(NAMES.split()): data(depth + 1) for _ in range(2)}

    def document(depth=0):
        whole = json.dumps(data(depth), ensure_ascii=pick([True, False]), indent=pick([None, 1]))
        return whole[: pick([None, None, dice.randrange(len(whole))])]

    def chunks():
        calls = [("c1", "login", json.dumps(data()).replace("ud800", "u00e9"))]
        said = text().replace("\ud800", "")
        body = b"".join(answer(pick(list(STREAMS)), {"model": "m", "stream": True}, said, calls)[1])
        cuts = sorted(dice.randrange(len(body) + 1) for _ in range(6))
        return [
            body[start:end].decode("latin-1") for start, end in pairwise([0, *cuts, pick([None, cuts[-1]])])
        ]

    def file():
        whole = ("\ufeff" * dice.randrange(2) + text()).encode(
            pick(["utf-8", "utf-16-le", "utf-16-be", "latin-1"]), "ignore"
        )
        return whole[: pick([None, -1])].decode("latin-1")

    steps = [
        lambda: ("text", [text()]),
        lambda: ("text", [document()]),
        lambda: ("value", [data()]),
        lambda: ("field", [pick(NAMES.split()), text()]),
        lambda: ("header", [pick(NAMES.split()), pick(VALUES.split())]),
        lambda: ("source", [text(), pick(["python", "javascript"])]),
        lambda: ("data", [file()]),
        lambda: ("chunks", [chunks()]),
    ]
    return [
        {
            "env": {pick(NAMES.split()): pick(VALUES.split())},
            "patterns": dice.sample(PATTERNS, pick([0, 0, 0, 1])),
            "personal": pick(["", "", "all"]),
            "steps": [dict(zip(("do", "with"), pick(steps)(), strict=True)) for _ in range(3)],
        }
        for _ in range(size)
    ]


def in_node(cases):
    program = ["node", FOLDER / "redact-steps.js"]
    return json.loads(
        subprocess.run(program, input=json.dumps(cases).encode(), stdout=subprocess.PIPE, check=True).stdout
    )


def test_both_languages_agree():
    cases = corpus(seed=1, size=400)
    results = in_node(cases)
    for case, result in zip(cases, results, strict=True):
        assert result == run(case), case
    assert len({rule for result in results for rule in result["rules"]}) > 20
