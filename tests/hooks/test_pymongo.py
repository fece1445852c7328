"""MongoDB through PyMongo, against a real replica set. A replay's guard stops any connection to it."""

import pytest
from support.project import free_port
from support.servers import PASSWORD

CONNECT = """
    import asyncio, datetime, os, uuid, bson, pymongo
    URL = os.environ["MONGODB_URL"]
    def attempt(work):
        try:
            print(work())
        except pymongo.errors.PyMongoError as error:
            print(repr(error))
"""


def test_every_kind_of_command_comes_back(project, mongodb):
    project.env["CLOSED_PORT"] = str(free_port())
    run = project.round_trip(
        CONNECT,
        """
        from otel_agent_replay import tool
        nowhere = pymongo.MongoClient("127.0.0.1", int(os.environ["CLOSED_PORT"]), serverSelectionTimeoutMS=50)
        attempt(lambda: nowhere.a.b.find_one())
        attempt(lambda: pymongo.MongoClient(URL, username="nobody").a.b.find_one())
        client = pymongo.MongoClient(URL, uuidRepresentation="standard", compressors="zlib", appname="it")
        db = client.get_default_database()
        values = [
            1, bson.Int64(2), 2**40, 1.0, float("inf"), None, True, "é", b"\\xff", uuid.UUID(int=7), bson.Regex("a", "i"),
            datetime.datetime(2030, 1, 2, 3, 4, 5, 6000), bson.Decimal128("1.50"), bson.Timestamp(1, 2), bson.MinKey(),
            bson.Code("x", {"y": 1}), bson.DBRef("c", bson.ObjectId()), {"$.long": 1}, bson.Binary(b"x", 128),
        ]
        print(db.things.insert_one({"values": values, "n": 0, "password": "opens-the-door"}).inserted_id)
        found = db.things.find_one({}, {"password": False})
        db.keys.insert_one({"password": values, "secret": uuid.UUID(int=2**100), "api_key": bson.Int64(2**50), "token": b"x" * 20})
        print([type(value) for value in db.keys.find_one().values()])
        print(found, [type(value) for value in found["values"]], len(db.things.find_one()))
        print(db.things.insert_many({"n": n} for n in range(1, 7)).inserted_ids)
        print([thing["n"] for thing in db.things.find(batch_size=2).sort([("n", -1), ("_id", 1)])])
        print(next(db.things.find({"n": {"$gt": 0}}, batch_size=2)))
        print([len(batch) for batch in db.things.find_raw_batches({"n": {"$gt": 0}}, batch_size=4)])
        print(len(list(db.things.find(batch_size=2, cursor_type=pymongo.CursorType.EXHAUST))))
        attempt(lambda: db.things.insert_one({"_id": found["_id"]}))
        attempt(lambda: db.things.bulk_write([pymongo.DeleteOne({"n": 1}), pymongo.InsertOne({"_id": found["_id"]})]))
        attempt(lambda: db.command("nonsense"))
        with client.start_session() as session, pymongo.timeout(30):
            print(session.with_transaction(lambda _: db.things.delete_one({"n": 2}, session=session)).deleted_count)
            print(db.things.count_documents({}, session=session))
        db.get_collection("log", write_concern=pymongo.WriteConcern(w=0)).insert_one({})
        breaking = {"failCommands": ["update"], "closeConnection": True, "appName": "it"}
        client.admin.command("configureFailPoint", "failCommand", mode={"times": 1}, data=breaking)
        print(db.things.update_one({"n": 3}, {"$set": {"retried": True}}).modified_count)

        @tool
        def count():
            return db.things.count_documents({})
        print(count())

        @tool
        def add():
            return db.things.insert_one({}, session=shared).acknowledged
        with client.start_session() as shared, shared.start_transaction():
            print(add())
        client.close()

        async def main():
            async with pymongo.AsyncMongoClient(URL) as client:
                things = client.get_default_database().others
                print(await asyncio.gather(*(things.insert_one({"n": n}) for n in range(3))))
                print([thing async for thing in things.find(batch_size=2)])
                async with client.start_session() as session, await session.start_transaction():
                    print((await things.delete_many({}, session=session)).deleted_count)
        asyncio.run(main())
        """.replace('"opens-the-door"', '"-".join(["opens", "the", "door"])'),
    )
    assert (
        run["gaps"] == []
        and "DuplicateKeyError" in run["stdout"]
        and "ServerSelectionTimeout" in run["stdout"]
    )
    spans = project.cli("sql", "--csv", "select * from spans").stdout
    assert PASSWORD not in spans and "opens-the-door" not in spans
    project.reproduces(run, "--run-tool", "count")
    project.edit("agent.py", '[("n", -1), ("_id", 1)]', '[("_id", 1), ("n", -1)]')
    assert project.diverges(run)["path"].startswith("parameters.sort")

    # A run that only reads these never shows a replay what the secrets were.
    project.round_trip(
        CONNECT,
        """
        db = pymongo.MongoClient(URL, uuidRepresentation="standard").get_default_database()
        print([type(value) for value in db.keys.find_one().values()])
        """,
    )


def test_a_job_replays_alone_whoever_made_its_client(project, mongodb):
    project.write(
        "agent.py",
        CONNECT,
        """
        import functools
        from otel_agent_replay import capture
        client = functools.cache(lambda: pymongo.MongoClient(URL))
        @capture
        def job(number):
            made = client().get_default_database().things.insert_one({"n": number})
            assert number == 0, made.inserted_id
        for number in 0, 1:
            try:
                job(number)
            except AssertionError:
                pass
        """,
    )
    project.shell("python", "agent.py")
    [run] = project.json("ls", "--failed")
    project.reproduces(run | {"stdout": ""})


@pytest.mark.thorough
def test_an_srv_address_needs_no_dns_and_a_large_result_is_a_gap(project, mongodb):
    project.write(
        "agent.py",
        CONNECT,
        f"""
        from pymongo.synchronous.srv_resolver import _SrvResolver
        import dns.resolver
        def resolve(*_, **__):
            raise dns.resolver.NoAnswer
        dns.resolver.resolve = resolve
        _SrvResolver._get_srv_response_and_hosts = lambda *_, **__: (print(end=""), [("127.0.0.1", {mongodb.port})])
        client = pymongo.MongoClient(URL.replace("mongodb:", "mongodb+srv:").replace("127.0.0.1:{mongodb.port}", "db.a.invalid"), tls=False)
        things = client.get_default_database().things
        things.insert_many({{"text": "x " * 100_000}} for _ in range(1))
        print(len(next(things.aggregate([{{"$project": {{"large": ["$text"] * 45}}}}]))["large"]))
        """,
    )
    run = project.record("agent.py")
    assert run["stdout"] == "45\n" and "larger than" in run["gaps"][0]
    project.edit("agent.py", 'print(end="")', "1 / 0")
    assert "too large" in project.diverges(run)["summary"]
