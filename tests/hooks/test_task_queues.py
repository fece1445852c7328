"""Each task of a Celery or RQ worker is a run, which replays with no broker."""

import socket

import pytest
from support.agents import ASK
from support.project import eventually, outline

CELERY = """
    from celery import Celery, chord, group, signals
    from celery.utils.log import get_task_logger

    app = Celery("jobs", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
    app.conf.update(task_track_started=True)
    STYLE, ready = os.environ["STYLE"] if "STYLE" in os.environ else None, []

    @signals.celeryd_after_setup.connect
    def warm_up(**_):
        ready.append(ask("warm up"))

    @app.task
    def add(a, b):
        return a + b

    @app.task(bind=True, max_retries=1)
    def answer(self, text, *, share):
        self.update_state(state="PROGRESS", meta={"done": 0})
        reply = ask([STYLE, ready, text, self.request.id, self.request.retries])
        if not self.request.retries:
            raise self.retry(exc=TimeoutError("busy"), countdown=0)
        return {"reply": reply, "share": 1 / share}

    @app.task(autoretry_for=(KeyError,), retry_backoff=1, max_retries=1)
    def flaky():
        raise KeyError(ask("flaky"))

    @app.task
    def fan_out():
        group(add.s(1, 2), add.s(3, 4)).delay()
        return add.delay(5, 6).id

    @app.task
    def unstorable():
        return {1, 2}
    """
CELERY_CLIENT = """
    from jobs import *
    print(add.delay(1, 2).get(60), (add.s(1, 1) | add.s(5))().get(60))
    print(group(add.s(1, 2), add.s(3, 4))().get(60), chord([add.s([1], [2])], add.s([3]))().get(60))
    for result in fan_out.delay(), flaky.delay(), unstorable.delay(), answer.delay("hi", share=0):
        try:
            print(result.get(60))
        except Exception as error:
            print(type(error).__name__)
        print(result.id, result.state, result.ready())
    """
RQ = """
    import dataclasses, redis, rq

    @dataclasses.dataclass
    class Question:
        text: str

    STYLE = os.environ.get("STYLE")

    def add(a, b):
        return a + b

    def answer(question, *, share):
        job = rq.get_current_job()
        job.meta["progress"] = 0
        job.save_meta()
        reply = ask([STYLE, question.text, job.id, job.meta, job.origin])
        follow_up = rq.Queue(connection=job.connection).enqueue(add, 1, b=2)
        return {"reply": reply, "next": follow_up.id, "share": 1 / share}
    """
RQ_CLIENT = """
    import time
    from jobs import *
    queue = rq.Queue(connection=redis.from_url(os.environ["REDIS_URL"]))
    first, = queue.enqueue_many([queue.prepare_data(add, (2, 3))])
    print(first.latest_result(timeout=60).return_value, first.return_value())
    job = queue.enqueue(answer, Question("hi"), share=0, meta={"user": 7})
    inline = rq.Queue(connection=queue.connection, is_async=False).enqueue(ask, "inline")
    print(inline.id, inline.return_value(), inline.get_status())
    print(job.latest_result(timeout=60).type, rq.job.Job.fetch(job.id, queue.connection).args, job.get_meta())
    """


def commands_served(redis):
    with socket.create_connection(("127.0.0.1", redis.port)) as connection:
        connection.sendall(b"INFO stats\r\n")
        return int(connection.recv(65536).partition(b"total_commands_processed:")[2].split()[0])


def record_client(project):
    printed = project.cli("run", "client.py").stdout
    (run,) = project.json("ls", "--agent", "client")
    return project.json("show", run["id"]) | {"stdout": printed}


def fix_is_verified(project, run):
    assert project.json("verify", run["trace_id"], code=1)[0]["verdict"] == "failed"
    project.edit("jobs.py", "1 / share", "share and 1 / share")
    project.offline("expect", run["trace_id"], "--output", "share")
    assert project.json("verify", run["trace_id"])[0]["verdict"] == "passed"


@pytest.mark.parametrize(
    ("pool", "flags"),
    [
        ("prefork", []),
        pytest.param("solo", ["--capture"], marks=pytest.mark.thorough),
        pytest.param("threads", ["--capture"], marks=pytest.mark.thorough),
    ],
)
def test_celery_tasks_and_their_senders_replay_with_no_broker(project, redis, pool, flags):
    pytest.importorskip("celery")
    project.write("jobs.py", ASK, CELERY)
    project.write("client.py", CELERY_CLIENT)
    worker = f"celery -A jobs worker -P {pool} -c 1 --without-mingle --without-gossip".split()
    with project.background("run", *flags, "--", *worker, until=lambda: True, env={"STYLE": "brief"}):
        client = record_client(project)
    assert client["stdout"].startswith("3 7\n[3, 7] [[1, 2], 3]\n")
    assert outline(client)[0] == ("enqueue", "jobs.add")
    runs = project.json("ls", "--limit", 100)
    failed = {(run["agent"], run["error"]["type"]): run for run in runs if run["error"]}
    assert set(failed) == {
        ("jobs.answer", "TimeoutError"),
        ("jobs.answer", "ZeroDivisionError"),
        ("jobs.flaky", "KeyError"),
        ("jobs.unstorable", "EncodeError"),
    }
    assert not any(run["gaps"] for run in runs)
    senders = [run for run in runs if run["agent"] == "jobs.fan_out"]
    assert len(senders) == (0 if flags else 1)

    before = commands_served(redis)
    project.reproduces(client)
    for run in *failed.values(), *senders:
        project.offline("replay", run["trace_id"])
    assert commands_served(redis) == before + 1

    if senders:
        project.edit("jobs.py", "add.delay(5, 6)", "add.delay(5, 7)")
        assert project.json("replay", senders[0]["id"], code=1)["divergence"]["path"] == "args[1]"
        fix_is_verified(project, failed["jobs.answer", "ZeroDivisionError"])


@pytest.mark.parametrize("worker", ["Worker", pytest.param("SimpleWorker", marks=pytest.mark.thorough)])
def test_rq_jobs_and_their_senders_replay_with_no_broker(project, redis, worker):
    pytest.importorskip("rq")
    project.write("jobs.py", ASK, RQ)
    project.write("client.py", RQ_CLIENT)
    # RQ's own `unsubscribe` has a race, which holds up a worker's exit for a minute.
    project.write("workers.py", f"import rq\nclass Worker(rq.{worker}):\n    def unsubscribe(self): ...")
    command = ["rq", "worker", "-u", redis.url, "-w", "workers.Worker"]
    with project.background("run", "--", *command, until=lambda: True, env={"STYLE": "brief"}):
        client = record_client(project)
        eventually(lambda: len(project.json("ls", "--agent", "jobs.add")) == 2)
    (failed,) = project.json("ls", "--failed")
    assert (failed["agent"], failed["error"]["type"]) == ("jobs.answer", "ZeroDivisionError")
    assert outline(project.json("show", failed["id"])) == [("model", "gpt-4o-mini"), ("enqueue", "jobs.add")]
    (host,) = project.json("ls", "--where", "agent not like 'jobs.%' and agent != 'client'")
    assert (host["status"], host["gaps"], project.json("show", host["id"])["steps"]) == ("ok", [], [])

    before = commands_served(redis)
    project.reproduces(client)
    for run in failed, host:
        project.offline("replay", run["trace_id"])
    assert commands_served(redis) == before + 1

    project.offline("export", host["id"], "--format", "otlp", "-o", "host.json")
    assert project.read("host.json").count("class Question") == 1  # though each job's child imported it
    project.offline("export", failed["id"], "-o", "job.bundle")
    elsewhere = {"AGENT_REPLAY_HOME": str(project.home.parent / "laptop")}
    project.offline("replay", "job.bundle", "--", "rq", "worker", env=elsewhere)

    fix_is_verified(project, failed)
    project.edit("jobs.py", "a + b", "a - b")
    assert project.json("replay", host["id"], code=1)["verdict"] == "diverged"


STUCK = """
    import time
    from celery import Celery
    app = Celery("jobs", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])

    def stuck():
        ask("hi")
        while True:
            time.sleep(0.05)

    soft, hard = app.task(stuck, name="soft", soft_time_limit=2), app.task(stuck, name="hard", time_limit=2)
    """


@pytest.mark.thorough
def test_a_job_that_ran_out_of_time_does_not_hang_its_replay(project, redis):
    pytest.importorskip("celery")
    pytest.importorskip("rq")
    project.write("jobs.py", ASK, STUCK)
    worker = ["celery", "-A", "jobs", "worker", "-c", "1", "--without-mingle", "--without-gossip"]
    with project.background("run", "--capture", "--", *worker, until=lambda: True):
        sender = "from jobs import *; [task.delay().get(60, propagate=False) for task in (soft, hard)]"
        project.shell("python", "-c", sender)
    project.shell("rq", "enqueue", "-u", redis.url, "--timeout", "2", "jobs.stuck")
    project.cli("run", "--capture", "--", "rq", "worker", "-u", redis.url, "--burst")
    runs = project.json("ls", "--where", "model_calls = 1")
    assert [run["agent"] for run in runs] == ["jobs.stuck", "hard", "soft"]
    for run in runs:
        project.offline("replay", run["id"])


@pytest.mark.thorough
def test_a_captured_task_replays_when_its_worker_had_no_launcher(project, redis):
    pytest.importorskip("celery")
    project.write(
        "jobs.py",
        ASK,
        """
        from celery import Celery
        from otel_agent_replay import capture
        app = Celery("jobs", broker=os.environ["REDIS_URL"])

        @app.task(name="job")
        @capture
        def job(text):
            ask(text)
            app.control.shutdown()

        job.delay("hi") if "send" in sys.argv else app.worker_main(["worker", "-P", "solo", "--without-mingle"])
        """,
    )
    project.shell("python", "jobs.py", "send")
    project.shell("python", "jobs.py")
    project.offline("replay", "last")


@pytest.mark.thorough
def test_an_rq_job_from_elsewhere_may_name_only_the_projects_own_source(project, redis):
    pytest.importorskip("rq")
    project.shell("rq", "enqueue", "-u", redis.url, "json.loads", "not JSON")
    project.cli("run", "--capture", "--", "rq", "worker", "-u", redis.url, "--burst")
    project.offline("replay", "last")
    project.offline("export", "last", "-o", "job.bundle")
    elsewhere = {"AGENT_REPLAY_HOME": str(project.home.parent / "laptop")}
    stopped = project.offline("replay", "job.bundle", "--", "rq", "worker", env=elsewhere, code=1)
    assert "start an RQ job from json.loads" in stopped.stderr
