"""What redaction removes, and what it leaves alone."""

import ast
import copy
import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_agent_replay.redact import Bindings, Redactor, has_placeholder, highest_placeholder, is_secret_name

KEY = "sk-proj-" + "Zq7" * 12
PASSWORD = "hunter" + "22"
PEM = "-----BEGIN RSA " + "PRIVATE KEY-----\n" + ("MIIEow+/" * 8 + "\n") * 3 + "-----END RSA PRIVATE KEY-----"
ONE, TWO = "__REDACTED_1__", "__REDACTED_2__"
SHAPES = [
    ("OpenAI key", KEY),
    ("Anthropic key", "sk-ant-" + "api03-" + "Zq7" * 12),
    ("Google key", "AIza" + "Tx4" * 11 + "ab"),
    ("AWS key", "AKIA" + "Q7" * 8),
    ("GitHub token", "ghp_" + "aB3" * 12),
    ("GitHub token", "github_pat_" + "aB3_" * 12),
    ("GitLab token", "glpat-" + "aB3x" * 5),
    ("Slack token", "xoxb-" + "123456-" * 2 + "aB3x" * 5),
    ("Stripe key", "sk_live_" + "aB3x" * 6),
    ("Hugging Face token", "hf_" + "aBcd" * 9),
    ("JWT", "eyJ" + "hbGciOiJ" * 2 + ".eyJ" + "zdWIi" * 4 + "." + "c2ln" * 8),
]


def words(text):
    return text.split()


@pytest.mark.parametrize(
    "name",
    words(
        "api_key apiKey x-goog-api-key password PGPASSWORD client_secret access_token GITHUB_TOKEN "
        "authorization Proxy-Authorization cookie Set-Cookie private_key AWS_SECRET_ACCESS_KEY "
        "AWS_ACCESS_KEY_ID STRIPE_KEY token X-Amz-Security-Token SECRET_KEY_BASE API_KEY_2 DB_PASS "
        "MYSQL_PWD GITHUB_PAT APIKey SecretString "
    ),
)
def test_secret_names(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    words(
        "max_tokens next_page_token nextToken continuationToken progressToken TOKENIZERS_PARALLELISM "
        "eos_token token_type key cache_key prompt_cache_key Idempotency-Key API_KEY_FILE TOKEN_PATH "
        "signature thoughtSignature PWD OLDPWD SSH_AUTH_SOCK author passed GPG_KEY PUBLIC_KEY "
        "GOOGLE_APPLICATION_CREDENTIALS secret_name Access-Control-Allow-Credentials x-ratelimit- "
        "remaining-tokens www-authenticate has_password "
    ),
)
def test_ordinary_names(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(("rule", "secret"), SHAPES)
@pytest.mark.parametrize("template", ["Use {}.", '{{"a": "x\\n{}"}}', "b'x\\n{}'", "/?q=a%20{}&b"])
def test_known_shapes(rule, secret, template):
    redactor = Redactor()
    assert redactor.text(template.format(secret)) == template.format(ONE)
    assert redactor.rules == {rule}


@pytest.mark.parametrize(
    "template",
    [
        "DB_PASSWORD={}\nDEBUG=1",
        "export API_TOKEN='{}'",
        "db:\n  password: {}  # rotate\n",
        "[INFO] login user=bo password={} ok",
        "Config(api_key='{}', retries=3)",
        "{{'client_secret': '{}'}}",
        'It sent {{"password": "{}"}} twice',
        'It sent "{{\\"password\\": \\"{}\\"}}" twice',
        "My password is {}.",
        "My API key: {}, thanks",
        "mysql --password {} db",
        "postgres://bo:{}@db.example/app",
        "https://x.example/a?key={}&b=1",
        "https://x.example/a?b=1&X-Amz-Signature={}",
        "client_secret={}&grant_type=code",
        "curl -H 'Authorization: Bearer {}' x",
        "Authorization: Basic {}\r\n",
        "Cookie: sid={}\r\nAccept: */*",
        "Server=db;Pwd={};Timeout=3",
        '{{ "a" :"password\\u003d{} \\/\\u00e9", "b":1.50 }}',
    ],
)
def test_assignments(template):
    assert Redactor().text(template.format(PASSWORD)) == template.format(ONE)


@pytest.mark.parametrize(
    "text",
    [
        "The secret: practice every day. Your password is incorrect. The token is 256-bit.",
        "credentials = base64.b64encode(pair)\nself.cookies = cookies\nauth=r2_credentials",
        "Password: must have eight characters",
        "SyntaxError: Unexpected token: '}'",
        "A bearer instrument, or Bearer authentication",
        "token = get_token()\npassword: str\nsecret: SecretStr\nf(api_key=api_key, token=self.token)",
        'api_key=os.environ["API_KEY"]\nname = input("Password: ") + ask("x")',
        "API_KEY=${API_KEY}\nTOKEN=\nSECRET=<yours>\nPASSWORD=****",
        "max_tokens=100 next_page_token=abc123def https://x.example:8080/a@b",
        "task-0123456789012345678901234 and sk-learn-is-a-library-for-python",
        "A" * 30 + "_sk-" + "Zq7" * 12,
        '{"type": "thinking", "signature": "EqQBCgIYAhIM1gbc", "key": "abc12345"}',
        '{"content": [{"token": "Hello", "logprob": -0.1}, {"logprob": -1, "token": "there"}]}',
        '{"properties": {"password": {"type": "string"}}, "required": ["password", "name"]}',
    ],
)
def test_ordinary_text_is_left_alone(text):
    redactor = Redactor()
    assert redactor.text(text) is text
    assert not redactor.rules


def test_a_private_key_is_a_text_placeholder_however_it_is_written():
    redactor = Redactor()
    assert redactor.text(f"a\n{PEM}\nb") == "a\n__REDACTED_TEXT_1__\nb"
    assert redactor.text(json.dumps([PEM])) == '["__REDACTED_TEXT_1__"]'
    assert redactor.text(PEM[:80]) == "__REDACTED_TEXT_2__"


def test_placeholders_are_numbered_from_the_first_number():
    text = Redactor(first_number=7).text(f"{KEY} {KEY}x {KEY}")
    assert text == "__REDACTED_7__ __REDACTED_8__ __REDACTED_7__"
    assert (highest_placeholder(text), highest_placeholder("none")) == (8, 0)
    assert has_placeholder(text) and not has_placeholder("__REDACTED__")


def test_variables_are_removed_wherever_they_appear():
    redactor, secret = Redactor(), 'p@ss/"w0rd'
    spared = {"A_PASSWORD": "postgres", "B_TOKEN": "abc", "SSH_KEY": "/etc/ssh/key", "HOME": "somewhere"}
    redactor.learn_environment({"DB_PASSWORD": secret} | spared)
    assert not redactor.rules
    assert redactor.text(f"{secret} {quote(secret, safe='')}") == f"{ONE} {ONE}"
    assert redactor.text(json.dumps([json.dumps([secret])])) == json.dumps([json.dumps([ONE])])
    assert redactor.text(" ".join(spared.values())) == " ".join(spared.values())


def test_a_header_and_a_variable_agree():
    redactor = Redactor()
    redactor.learn_header("authorization", f"Bearer {PASSWORD}")
    assert redactor.text(f"got {PASSWORD}") == f"got {ONE}"
    assert redactor.field("Authorization", f"Bearer {PASSWORD}") == f"Bearer {ONE}"
    assert redactor.field("MY_TOKEN", PASSWORD) == ONE
    assert redactor.field("MY_TOKEN", "") == ""
    assert redactor.field("Accept", "text/html") == "text/html"


def test_cookies_still_parse():
    attributes = "; Expires=Wed, 21 Oct 2026 07:28:00 GMT; Path=/; HttpOnly"
    assert Redactor().field("Set-Cookie", "sid=abc" + attributes) == f"sid={ONE}{attributes}"
    assert Redactor().field("Cookie", "a=x1; b=y2") == f"a={ONE}; b={TWO}"


def test_data_keeps_its_types_and_is_not_changed_in_place():
    data = {
        "note": f"it is {PASSWORD}",
        "login": {"password": PASSWORD, "api_key": None, "secret": 5, "credentials": ["x"]},
        "logprobs": [{"token": "Hi", "logprob": 0}],
        KEY: {"password": {"type": "string"}},
    }
    before = copy.deepcopy(data)
    assert Redactor().value(data) == {
        "note": f"it is {ONE}",
        "login": {"password": ONE, "api_key": None, "secret": 5, "credentials": [TWO]},
        "logprobs": [{"token": "Hi", "logprob": 0}],
        "__REDACTED_3__": {"password": {"type": "string"}},
    }
    assert data == before


def test_a_pattern_removes_its_group_and_never_part_of_a_placeholder():
    redactor = Redactor([re.compile(r"PIN (\w+)"), re.compile(r"\d+"), re.compile("x*")])
    text = redactor.text("PIN abc, room 4")
    assert text == redactor.text(text) == f"PIN {ONE}, room {TWO}"
    assert redactor.text('{"n": 4, "s": "4"}') == f'{{"n": 4, "s": "{TWO}"}}'
    assert redactor.rules == {"your pattern"}


def test_source_stays_valid():
    template = (
        'API_KEY = "{0}"\npassword: str = \'{0}\'\nconnect(secret="{0}")  # token="{0}"\n'
        'token = get_token()\nname = input("Password: ") + " " + "x"\nTOKEN_VAR = env(api_key="MY_API_KEY")\n'
        'url = f"https://h/?key={{token}}"\nheaders = {{"Authorization": f"Bearer {{token}}"}}\n'
        'MEMORY_KEY = "chat_history"\nprint(state["chat_history"])\n'
        'credentials: "vault.Credentials"\n'
        'def f(password: str, secret=None): ...\nprint("token:", token, "secret=" + secret + "!")\n'
    )
    redacted = Redactor().source(template.format(PASSWORD))
    assert redacted == template.format(ONE)
    ast.parse(redacted)


def test_a_child_shares_numbers_but_not_what_it_learns():
    parent = Redactor()
    parent.learn_environment({"DB_PASSWORD": PASSWORD})
    first, second = parent.child(), parent.child()
    first.learn_header("x-api-key", "visitor-1")
    assert first.text(f"{PASSWORD} visitor-1") == f"{ONE} {TWO}"
    assert second.text(f"{PASSWORD} visitor-1") == f"{ONE} visitor-1"
    assert not parent.rules
    assert parent.text(f"{PASSWORD} visitor-1") == f"{ONE} visitor-1"


def test_threads_agree_on_placeholders():
    redactor = Redactor()
    text = " ".join(f"password=value-{number}x" for number in range(600))
    with ThreadPoolExecutor(8) as pool:
        [redacted] = set(pool.map(redactor.text, [text] * 16))
    assert len(set(redacted.split())) == 600
    assert not has_placeholder(redactor.text("value-600x")) and has_placeholder(redactor.text("value-599x"))


FRAGMENTS = [
    KEY,
    PASSWORD,
    PEM,
    "password",
    "token",
    "=",
    ": ",
    '"',
    "'",
    "\\",
    "\n",
    " ",
    "é",
    "\ud800",
    "{",
    ONE,
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=10).map("".join)
DATA = st.recursive(
    TEXTS | st.none() | st.integers(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["password", "a", "b"]), inner)
        | inner.map(json.dumps)
    ),
    max_leaves=8,
)


@given(TEXTS)
def test_text_is_idempotent(text):
    redactor = Redactor(first_number=2)
    once = redactor.text(text)
    assert redactor.text(once) == once


@given(DATA, st.sampled_from([None, 2]), st.booleans())
def test_json_text_is_redacted_like_the_data_that_it_holds(data, indent, ascii_only):
    redactor = Redactor(first_number=2)
    expected = redactor.value(data)
    assert json.loads(redactor.text(json.dumps(data, indent=indent, ensure_ascii=ascii_only))) == expected
    assert redactor.value(expected) == expected


@given(
    st.lists(st.sampled_from([KEY, PEM, f"password={PASSWORD}", "word", "é"]), max_size=6),
    st.sampled_from(" \n"),
)
def test_a_redacted_text_matches_its_original(pieces, separator):
    text, bindings = separator.join(pieces), Bindings()
    recorded = Redactor().text(text)
    assert bindings.matches(recorded, text)
    assert bindings.restore(recorded) == text
    assert not bindings.matches(recorded, text + " more")
