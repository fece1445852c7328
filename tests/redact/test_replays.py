"""Redaction does not send a replayed agent down another branch, or else the verdict names it."""

import base64

from support.agents import ASK

from otel_agent_replay.redact import Bindings


def jwt(claims, signature="not a real signature, 32 bytes.."):
    parts = '{"alg":"HS256"}', claims, signature
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


TOKEN = jwt('{"tenant":"harbour"}')
AGENT = """
    import base64, sqlite3

    data = json.load(open("data.json"))
    claims = json.loads(base64.urlsafe_b64decode(data["access_token"].split(".")[1] + "=="))
    tell(data["token"].lower(), data["authorization"].upper(), data["cookie"][::-1], claims)
    ask(data["access_token"])
    db = sqlite3.connect("shop.db")
    db.execute("create table if not exists t (token, authorization, share_token, password)")
    db.execute("insert into t values (?, ?, ?, ?)", ("USDC", "denied", data["share_token"], data["password"]))
    tell([each[::-1] for each in db.execute("select token, authorization, share_token from t").fetchone()])
    """
DATA = f"""{{"token": "EURC", "authorization": "approved", "cookie": "lang=en", "access_token": "{TOKEN}",
    "share_token": "x9f3k2m8q1", "password": "swordfish"}}"""


def test_ordinary_values_claims_and_exempt_names_come_back(project):
    project.write("data.json", DATA)
    project.write("agent.py", ASK, AGENT)
    run = project.record("agent.py", env={"AGENT_REPLAY_REDACT_EXEMPT": "share_token"})
    (project.dir / "data.json").unlink()
    project.reproduces(run)
    stored = project.offline("sql", "select * from spans", "--csv").stdout
    assert "harbour" in stored and "swordfish" not in stored and TOKEN.rpartition(".")[2] not in stored


def test_a_redacted_value_that_the_agent_computes_with_is_named(project):
    project.write("data.json", DATA)
    project.write("agent.py", ASK, 'ask(len(json.load(open("data.json"))["share_token"]))')
    message = project.offline("replay", project.record("agent.py")["id"], code=1).stderr
    assert "a redacted value" in message and "AGENT_REPLAY_REDACT_EXEMPT" in message


def test_the_stand_in_of_a_jwt_matches_any_token_and_is_restored_whole():
    stand_in, today = TOKEN.rpartition(".")[0] + ".__REDACTED_1__", jwt('{"tenant":"other"}', "s" * 32)
    bindings = Bindings()
    assert bindings.matches(f"Bearer {stand_in}", f"Bearer {today}")
    assert bindings.restore(f"a {stand_in} b") == f"a {today} b"
    assert bindings.matches(f"a {stand_in}", f"a {stand_in}")
