"""One request of a signed-in user replays alone, without the secrets and caches that production had."""

import sqlite3
from urllib.request import Request, urlopen

import pytest
from support.project import eventually, free_port, http
from werkzeug.security import generate_password_hash

from otel_agent_replay.hooks.databases.query_secrets import QuerySecrets
from otel_agent_replay.redact import Bindings
from otel_agent_replay.replay.compare import Comparer, MovedRoot

PASSWORD = "Us3r-passw0rd-9"

SITE = """
    import os, django
    from django.conf import settings
    settings.configure(
        SECRET_KEY=os.environ["SECRET_KEY"], ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SITE_ID=1,
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
        INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions", "sites")],
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
    )
    django.setup()
    from django.contrib import auth
    from django.contrib.auth.models import User
    from django.contrib.contenttypes.models import ContentType
    from django.contrib.sites.models import Site
    from django.core.wsgi import get_wsgi_application
    from django.db import connection
    from django.http import HttpResponse
    from django.urls import path

    def view(request, n):
        if "password" in request.POST:
            auth.login(request, auth.authenticate(username="bo", password=request.POST["password"]))
        request.session["seen"] = request.session.get("seen", 0) + 1
        request.session.setdefault("google", {"refresh_token": "r3fr" + "e5h" * 9})
        request.session.save()
        kind, site = ContentType.objects.get_for_model(User), Site.objects.get_current()
        print(request.user.username, kind.id, site.domain, connection.features.supports_json_field)
        return HttpResponse(1 / n)

    urlpatterns = [path("<int:n>", view)]
    app = get_wsgi_application()
    """

SET_UP = f"""
    import web
    from django.core.management import call_command
    call_command("migrate", verbosity=0)
    web.User.objects.create_user("bo", password="{PASSWORD}")
    """

SERVER = """
    import sys
    from wsgiref.simple_server import make_server
    import web
    server = make_server("127.0.0.1", int(sys.argv[1]), web.app)
    server.serve_forever()
    """


def test_a_django_user_stays_signed_in(project):
    project.write("web.py", SITE)
    project.write("set_up.py", SET_UP)
    project.write("server.py", SERVER)
    production, port, csrf = {"SECRET_KEY": "production-key-0123456789"}, free_port(), "c5rf" * 8
    project.shell("python", "set_up.py", env=production)
    url, form = f"http://127.0.0.1:{port}", f"csrfmiddlewaretoken={csrf}&password={PASSWORD}".encode()
    cookies = f"csrftoken={csrf}"
    with project.background(
        "run", "--capture", "server.py", port, until=lambda: http(url)[0], env=production
    ):
        with urlopen(Request(f"{url}/1", form, {"Cookie": cookies})) as response:
            [session] = [each for each in response.headers.get_all("Set-Cookie") if "sessionid" in each]
        session = session.partition(";")[0]
        assert http(f"{url}/0", form, {"Cookie": cookies})[0] == 500  # it creates a session
        assert http(f"{url}/0", None, {"Cookie": session})[0] == 500
        eventually(lambda: len(project.json("ls", "--failed")) == 2)
    (project.dir / "site.db").unlink()

    runs, laptop = [run["trace_id"] for run in project.json("ls", "--failed")], {"SECRET_KEY": "laptop-key"}
    assert len(runs) == 2
    for run in runs:
        assert "bo " in project.offline("replay", run, env=laptop).stdout
        project.offline("export", run, "--format", "otlp", "-o", "run.json")
        for secret in PASSWORD, csrf, session.partition("=")[2], production["SECRET_KEY"], "md5$":
            assert secret not in project.read("run.json")
        assert "refresh_token" in project.read("run.json")  # so the session is stored decoded
        assert "r3fre5h" not in project.read("run.json") and ".eJ" not in project.read("run.json")
    project.edit("web.py", '"seen", 0) + 1', '"seen", 0) + 2')
    assert project.json("replay", runs[0], env=laptop, code=1)["verdict"] == "diverged"


CHECKS = """
    import sqlite3
    from werkzeug.security import check_password_hash
    password, *hashes = sqlite3.connect("users.db").execute("select * from users").fetchone()
    print([check_password_hash(each, password) for each in hashes])
    """


def test_a_password_check_is_answered_only_for_the_recorded_values(project):
    hashes = [generate_password_hash(each, "pbkdf2:sha256:1") for each in (PASSWORD, "another")]
    with sqlite3.connect(project.dir / "users.db") as db:
        db.execute(
            "create table users as select ? password, ? password_hash, ? old_password", [PASSWORD, *hashes]
        )
    db.close()
    run = project.round_trip(CHECKS)
    assert run["stdout"] == "[True, False]\n"
    assert PASSWORD.encode() not in project.stored_bytes()
    project.edit("agent.py", "in hashes", "in hashes[1:]")
    assert project.offline("replay", run["trace_id"]).stdout == "[False]\n"


POLLER = """
    import sqlite3, sys
    from wsgiref.simple_server import make_server
    from otel_agent_replay.config import limits
    limits.SERVER_BACKGROUND_CALLS = 5

    served = []

    def app(environ, start_response):
        served.append(1)
        with sqlite3.connect("late.db") as db:
            if environ["PATH_INFO"] == "/fail":
                db.execute("pragma foreign_keys = on")
                print(db.execute("select 2").fetchone())
                raise ValueError
        start_response("200 OK", [])
        return []

    server, db = make_server("127.0.0.1", int(sys.argv[1]), app), sqlite3.connect("jobs.db")
    server.service_actions = lambda: served and [db.execute("select 7").fetchall() for _ in range(50)]
    server.serve_forever()
    """


def test_a_poller_stops_adding_to_its_servers_trace(project):
    project.write("server.py", POLLER)
    url = f"http://127.0.0.1:{(port := free_port())}"
    with project.background("run", "--capture", "server.py", port, until=lambda: http(url)[0]):
        assert [http(url + path)[0] for path in ("/", "/fail")] == [200, 500]
        [run] = eventually(lambda: project.json("ls", "--failed"))
    host = project.json("doctor", run["host"])
    assert host["queries"] == {"sqlite": 5}
    assert any("server's background" in gap for gap in host["gaps"])
    assert "(2,)" in project.offline("replay", run["trace_id"]).stdout


def test_a_row_that_postgres_quotes_loses_its_hashes_and_keys():
    hashed, key = "$argon2id$v=19$m=65536,t=3,p=4$iWBn2dluhDUMyRdgeNjFqA$cqC+AvvxK9...", "k3y" * 8
    plain = "null, ada.lovelace1815@example.com, 984a4727-df9b-4ce5-961e-0edb4f813dd5, 2026-12-31 11:14:22+00"
    order = "order-2026-000000000017"
    secrets = QuerySecrets(
        {"system": "postgresql", "statement": "update t set o = $1", "parameters": [order]}
    )
    assert secrets.quoted_in(f"Failing row contains ({plain}, {hashed}, {order}, {key}).") == [hashed, key]


@pytest.mark.parametrize(("line", "is_same"), [(3, True), (4, False)])
def test_a_logged_traceback_matches_in_another_folder_and_environment(line, is_same):
    def logged(root, packages, line):
        frames = f'File "{packages}/celery/app/task.py", line 9\n  File "{root}/views.py", line {line}'
        return {"parameters": [f"Traceback (most recent call last):\n  {frames}\nGET /apps"]}

    recorded = logged("/app", "/usr/local/lib/python3.12/site-packages", 3)
    today = logged("/home/bo/shop", "/home/bo/shop/.venv/lib/python3.13/site-packages", line)
    assert (
        Comparer(Bindings(), MovedRoot("/app", "/home/bo/shop")).difference(recorded, today) is None
    ) == is_same
