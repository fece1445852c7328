"""Writes past the recording, with real drivers: each gets an answer that its driver can read, and none is sent."""

import json

import pytest
from replay.test_past_the_recording import record, verify

pytestmark = pytest.mark.thorough

CRASH = 'total = int("1,200")\n'
CONNECT = {
    "redis": "import redis\nclient = redis.from_url(os.environ['REDIS_URL'])\n",
    "mysql": """
import pymysql, urllib.parse
url = urllib.parse.urlsplit(os.environ["MYSQL_URL"])
client = pymysql.connect(host=url.hostname, port=url.port, user=url.username, password=url.password, database=url.path[1:])
""",
    "mongodb": "import pymongo\nclient = pymongo.MongoClient(os.environ['MONGODB_URL']).get_database()\n",
}
CONTENTS = {
    "redis": "print(*client.pipeline().keys().execute())\n",
    "mysql": "print(client.cursor().execute('show tables'))\n",
    "mongodb": "print(client.list_collection_names())\n",
}
WRITES = {
    "redis": (
        """
print(client.set("total", total), client.rpush("totals", total), client.expire("totals", 9))
print(client.pipeline().set("a", total).incr("b").execute())
print(client.pipeline(transaction=False).hset("c", "d", total).xadd("e", {"f": total}).execute())
""",
        "True 1 True\n[True, 1]\n[1, b'1-0']\n",
    ),
    "mysql": (
        """
with client.cursor() as cursor:
    cursor.execute("create table totals(id serial, total int)")
    client.begin()
    print(cursor.execute("insert into totals(total) values (%s)", [total]), cursor.lastrowid)
    print(cursor.execute("update totals set total = 0"))
client.commit()
client.close()
""",
        "1 1\n1\n",
    ),
    "mongodb": (
        """
print(client.totals.insert_one({"total": total}).acknowledged, len(client.totals.insert_many([{}, {}]).inserted_ids))
print(client.totals.update_one({}, {"$set": {"total": total}}).modified_count, client.totals.delete_one({}).deleted_count)
print(client.totals.find_one_and_update({}, {"$inc": {"total": 1}}))
with client.client.start_session() as session, session.start_transaction():
    client.totals.insert_one({"total": total}, session=session)
""",
        "True 2\n1 1\nNone\n",
    ),
}


def assert_goes_green(project, run, printed, *flags):
    """Mend the crash, accept the outcome, and see that it holds for the same code and for no other total."""
    project.edit("agent.py", '"1,200"', '"1200"')
    verdict = verify(project, run, "--accept", *flags, code=0)
    assert printed in verdict["said"]
    verify(project, run, code=0)
    project.edit("agent.py", '"1200"', '"1300"')
    verify(project, run, code=1)


@pytest.mark.parametrize("is_connected", [True, False], ids=["connected", "not yet connected"])
@pytest.mark.parametrize("system", WRITES)
def test_a_database(project, request, system, is_connected):
    request.getfixturevalue(system)
    connect, contents, (writes, printed) = CONNECT[system], CONTENTS[system], WRITES[system]
    run = record(project, (connect + contents + CRASH if is_connected else CRASH + connect) + writes, code=1)
    assert_goes_green(project, run, printed)
    assert not json.loads(project.shell("python", "-c", f"import os\n{connect}{contents}").stdout)


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        (
            """
import celery
app = celery.Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
@app.task
def report(total): ...
print(bool(report.delay(total).id), bool(app.send_task("mail", [total], countdown=9).id))
""",
            "True True\n",
        ),
        (
            """
import datetime, redis, rq
queue = rq.Queue(connection=redis.from_url(os.environ["REDIS_URL"]))
print(queue.enqueue(abs, total).args, queue.enqueue_in(datetime.timedelta(hours=1), abs, total).func_name)
print(len(queue.enqueue_many([queue.prepare_data(abs, [total])] * 2)))
""",
            "(1200,) builtins.abs\n2\n",
        ),
    ],
    ids=["celery", "rq"],
)
def test_a_task_queue(project, redis, source, printed):
    assert_goes_green(project, record(project, CRASH + source, code=1), printed)
    assert project.shell("python", "-c", f"import os\n{CONNECT['redis']}{CONTENTS['redis']}").stdout == "[]\n"


@pytest.mark.parametrize(
    ("tool", "use"),
    [
        ("async def pay(total):\n    return kit.post('payments', total)", "asyncio.run(pay(total))"),
        ("def pay(total):\n    yield 'paying'\n    yield kit.post('payments', total)", "*pay(total)"),
        (
            "async def pay(total):\n    yield 'paying'\n    yield kit.post('payments', total)",
            "*asyncio.run(items())",
        ),
    ],
    ids=["async", "generator", "async generator"],
)
def test_a_stub_of_a_tool_that_is_no_plain_function(project, world, tool, use):
    source = f"import asyncio, otel_agent_replay\n@otel_agent_replay.tool\n{tool}\n"
    source += (
        f"async def items():\n    return [each async for each in pay(total)]\n{CRASH}print('got', {use})\n"
    )
    assert_goes_green(project, record(project, source, code=1), "got paid\n", "--stub-tool", 'pay="paid"')
    assert world.requests == []
