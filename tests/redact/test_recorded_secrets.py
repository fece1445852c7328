"""What a real run keeps of its environment and of typed secrets, and that it still replays."""

import pytest

from otel_agent_replay.wire import bundle

ASK = """
import json, os, urllib.request

def ask(*said):
    body = {"model": "m", "messages": [{"role": "user", "content": " ".join(map(str, said))}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode())).read()
"""
UNUSED = {"BILLING_HMAC": "never-read-1", "PAYROLL_TOKEN": "never-read-2", "CRM_ENDPOINT": "never-read-3"}
UNUSED_LINES = 'LEDGER_DSN="never-read-4\nnever-read-5"\n# OLD_DSN=never-read-6\n'


def kept(project, run):
    project.cli("export", run["trace_id"], "--format", "otlp", "-o", "run.json")
    return project.read("run.json")


def check_only_used_variables_are_kept(project, run):
    text = kept(project, run)
    assert [each for each in ("never-read", *UNUSED) if each in text] == []
    (project.dir / ".env").unlink()
    project.reproduces(run, env={"APP_RETRIES": "9", "APP_DB__USER": "new", "TEAM_NEW": "new"})


def test_pydantic_settings_keeps_only_its_fields(project):
    pytest.importorskip("pydantic_settings")
    project.write(".env", "app_colour=blue\n" + UNUSED_LINES)
    project.write(
        "agent.py",
        ASK,
        """
        from pydantic import AliasChoices, BaseModel, Field
        from pydantic_settings import BaseSettings

        class Database(BaseModel):
            port: int
            user: str = "nobody"

        class Settings(BaseSettings, env_prefix="app_", env_nested_delimiter="__", env_file=".env", extra="ignore"):
            debug: bool
            colour: str
            db: Database
            retries: int = 1
            size: int = Field(validation_alias=AliasChoices("first_size", "second_size"))

        ask("hello")
        settings = Settings()
        print(settings.debug, len(settings.colour), settings.db.port + 1, settings.db.user, settings.retries, settings.size + 1)
        """,
    )
    run = project.record("agent.py", env=UNUSED | {"App_Debug": "1", "APP_DB__PORT": "5", "SECOND_SIZE": "2"})
    assert run["stdout"] == "True 4 6 nobody 1 3\n"
    check_only_used_variables_are_kept(project, run)


COPIED = UNUSED | {"MODE": "1", "TEAM_A": "a", "GREETING": "good day"}
LOADED = "HOST=db\nURL=x://${HOST}\nLATE=7\n" + UNUSED_LINES


def test_a_copy_or_a_walk_keeps_only_what_is_used(project):
    project.write(".env", LOADED)
    project.write(
        "agent.py",
        ASK,
        """
        import subprocess, dotenv
        copy = dict(os.environ)
        dotenv.load_dotenv()
        subprocess.run(["true"], env=os.environ.copy())
        ask(copy["GREE" + "TING"])
        print(copy["MODE"], {name: value for name, value in os.environ.items() if name.startswith("TEAM_")})
        print(len(os.environ["URL"]), int(os.environ["LA" + "TE"]))
        """,
    )
    run = project.record("agent.py", env=COPIED)
    assert run["stdout"] == "1 {'TEAM_A': 'a'}\n6 7\n"
    check_only_used_variables_are_kept(project, run)


def test_edited_code_gets_todays_value_for_an_unused_one(project):
    project.write(".env", "SPARE=today\n")
    run = project.round_trip(ASK, "import dotenv\ndotenv.load_dotenv()\nask('hello')\n")
    project.edit("agent.py", "ask('hello')", "ask('hello')\nprint(os.environ['SPARE'])")
    assert project.offline("replay", run["trace_id"]).stdout == "today\n"


def test_typed_secrets_are_removed_however_short(project):
    run = project.round_trip(
        ASK,
        """
        import sys
        name, password, pin = input("Name: "), input("Password: "), int(input("PIN: "))
        print("Passphrase:")
        phrase, hidden = sys.stdin.readline().strip(), input("API key: ")
        ask(name, "has", password, "and", pin, "and", phrase, "and", hidden)
        ask(json.dumps({"code": pin}))
        """,
        stdin="Ada\nqz!\n7391\nxq zz\nwvw\n",
    )
    text = kept(project, run)
    assert [each for each in ("Ada", "qz!", " 7391", "xq zz", "wvw") if each in text] == ["Ada"]


def test_a_secret_number_that_the_agent_holds_matches_its_placeholder(project):
    source = """
        import otel_agent_replay

        @otel_agent_replay.tool
        def unlock(pin):
            return {"password": pin}

        print(unlock(7000 + 391) == {"password": 7000 + 391})
        """
    run = project.round_trip(source)
    assert run["stdout"] == "True\n" and ":7391" not in kept(project, run)


def test_a_bundle_loses_the_typed_password_that_a_stored_run_has(project):
    project.write(
        "agent.py",
        ASK,
        """
        import otel_agent_replay

        @otel_agent_replay.tool
        def browser_type(element, text):
            return f"typed {text}"

        ask(browser_type("Box 1", "Tr0ub4" + "dor"))
        """,
    )
    project.record("agent.py")
    project.cli("export", "last", "-o", "old.bundle")
    # With the field renamed afterwards, this is a run that was stored with its password.
    old = bundle.read(str(project.dir / "old.bundle"))
    for span in old.traces[old.trace_id]:
        texts = {name: text for name, text in span.attributes.items() if isinstance(text, str)}
        span.attributes |= {name: text.replace("Box 1", "Password") for name, text in texts.items()}
    (project.dir / "old.bundle").write_bytes(bundle.encode(old))
    project.edit("agent.py", "Box 1", "Password")
    project.cli("export", "old.bundle", "-o", "new.bundle")
    assert "Tr0ub4dor" not in repr(bundle.read(str(project.dir / "new.bundle")).traces)
    project.offline("replay", "new.bundle", "--", "python", "agent.py")
