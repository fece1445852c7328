"""gRPC calls of every shape, against a real server. A replay's guard stops any connection to it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import any_pb2, descriptor_pb2, struct_pb2, type_pb2
from google.protobuf.type_pb2 import Field
from google.rpc.error_details_pb2 import ErrorInfo
from opentelemetry.proto.metrics.v1.metrics_pb2 import HistogramDataPoint
from support.project import free_port

from otel_agent_replay.hooks.libraries.grpc_messages import raw_message, stored_message

TOKEN = "ghp_" + "aB3x" * 9
STUBS = """
    import asyncio, os, queue, grpc
    from google.protobuf.type_pb2 import Field
    ADDRESS, NOWHERE = os.environ["ADDRESSES"].split()
    CODEC = Field.SerializeToString, Field.FromString
    LOGIN = [("authorization", "Bearer " + "-".join(["quiet", "river", "7731"]))]
    def stubs(channel):
        return (
            channel.unary_unary("/shop.Fields/One", *CODEC), channel.unary_stream("/shop.Fields/Count", *CODEC),
            channel.stream_unary("/shop.Fields/Join", *CODEC), channel.stream_stream("/shop.Fields/Echo", *CODEC),
        )
    def fields(*names):
        return iter([Field(name=name) for name in names])
"""


def one(request, context):
    context.send_initial_metadata([("region", "north")])
    context.set_trailing_metadata(
        [("trace-bin", b"\xff\0"), ("x-api-key", "plain-lantern-9182")][: request.number + 1]
    )
    if request.name == "missing":
        context.abort(grpc.StatusCode.NOT_FOUND, "no such field")
    if request.name == "slow":
        ended = threading.Event()
        if context.add_callback(ended.set):
            ended.wait(60)
    return Field(name=request.name.upper(), kind=Field.TYPE_BOOL, json_name=TOKEN * request.number)


def count(request, context):
    yield from (Field(number=number) for number in range(request.number))
    yield Field(name="last")
    if request.name == "endless":
        ended = threading.Event()
        if context.add_callback(ended.set):
            ended.wait(60)
    if request.name == "broken":
        context.abort(grpc.StatusCode.DATA_LOSS, "it broke")


@pytest.fixture
def server(project):
    codec = Field.FromString, Field.SerializeToString
    methods = {
        "One": grpc.unary_unary_rpc_method_handler(one, *codec),
        "Count": grpc.unary_stream_rpc_method_handler(count, *codec),
        "Join": grpc.stream_unary_rpc_method_handler(
            lambda requests, _: Field(name="+".join(each.name for each in requests)), *codec
        ),
        "Echo": grpc.stream_stream_rpc_method_handler(
            lambda requests, _: (each for each in requests), *codec
        ),
    }
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("shop.Fields", methods)]
    )
    server.add_insecure_port(address := f"127.0.0.1:{free_port()}")
    project.env["ADDRESSES"] = f"{address} 127.0.0.1:{free_port()}"
    server.start()
    yield
    server.stop(0).wait()


def test_synchronous_calls(project, server):
    run = project.round_trip(
        STUBS,
        """
        def attempt(work):
            try:
                print(work())
            except grpc.RpcError as error:
                print(type(error), error.code(), error.details(), error.trailing_metadata(), error)
            except (grpc.FutureTimeoutError, grpc.FutureCancelledError, ValueError) as error:
                print(repr(error))
        channel, nowhere = grpc.insecure_channel(ADDRESS), grpc.insecure_channel(NOWHERE)
        grpc.channel_ready_future(channel).result(60)
        one, count, join, echo = stubs(channel)
        print(one(Field(name="a"), metadata=LOGIN))
        print(join(fields("b", "c")), join.future(fields()).result())
        response, call = one.with_call(Field(name="d"))
        print(response, call.initial_metadata()[0].value, call.trailing_metadata(), call.code())
        print(one(Field(number=1)).kind, channel.unary_unary("/shop.Fields/One")(b"\\x22\\x01e"))
        print([future.result() for future in [one.future(each) for each in fields("f", "g")]])
        attempt(lambda: one(Field(name="missing")))
        attempt(lambda: one(Field(name="slow"), timeout=0.05))
        attempt(lambda: one(Field(), metadata=[("Not Valid", "")]))
        attempt(lambda: stubs(nowhere)[0](Field()))
        attempt(lambda: grpc.channel_ready_future(nowhere).result(0.05))
        slow = one.future(Field(name="slow"))
        print(slow.done(), slow.cancel())
        attempt(slow.result)
        print(list(count(Field(number=2))))
        attempt(lambda: [print(each) for each in count(Field(name="broken", number=1))])
        endless = count(Field(name="endless", number=1))
        print(next(endless), endless.cancel(), endless.code())
        waiting = queue.Queue()
        replies = echo(iter(waiting.get, None))
        for each in fields("h", "i"):
            waiting.put(each)
            print(next(replies))
        waiting.put(None)
        print(list(replies), replies.code())
        single = grpc.insecure_channel(ADDRESS, [("SingleThreadedUnaryStream", 1)])
        print(list(stubs(single)[1](Field(number=1))))
        exporter = {"__name__": "opentelemetry.exporter.other", "one": one, "Field": Field, "os": os}
        exec("one(Field(name=str(os.getpid()))), one.with_call(Field())[1].code()", exporter)
        print(join(iter([Field(json_name="ghp_" + "aB3x" * 9)])))
        left_open = count(Field(name="endless", number=2))
        print(next(left_open))
        """,
    )
    assert run["gaps"] == [] and "no such field" in run["stdout"]
    first, second = run["steps"][:2]
    assert (first["kind"], first["input"]) == (
        "rpc",
        {"method": "/shop.Fields/One", "messages": [{"name": "a"}]},
    )
    assert first["output"] == {"code": "OK", "messages": [{"kind": "TYPE_BOOL", "name": "A"}]}
    assert second["input"]["messages"] == [{"name": "b"}, {"name": "c"}]
    spans = project.cli("sql", "--csv", "select * from spans").stdout
    assert not [secret for secret in (TOKEN, "quiet-river", "plain-lantern") if secret in spans]
    project.edit("agent.py", 'fields("b", "c")', 'fields("b")')
    assert project.diverges(run)["path"] == "messages[1]"
    project.edit("agent.py", 'name="a"', 'name="z"')
    assert project.diverges(run)["path"] == "messages[0].name"


def test_asynchronous_calls(project, server):
    run = project.round_trip(
        STUBS,
        """
        async def attempt(work):
            try:
                print(await work)
            except (grpc.RpcError, TimeoutError, asyncio.CancelledError) as error:
                print(repr(error))
        async def read(call):
            async for each in call:
                print(each)
        class Passing(grpc.aio.UnaryUnaryClientInterceptor):
            async def intercept_unary_unary(self, proceed, details, request):
                return await proceed(details, request)
        async def main():
            async with grpc.aio.insecure_channel(ADDRESS, interceptors=[Passing()]) as channel:
                await channel.channel_ready()
                one, count, join, echo = stubs(channel)
                call = one(Field(name="a"), metadata=LOGIN)
                print(await call, await call.initial_metadata(), await call.trailing_metadata(), await call.code())
                print(await asyncio.gather(*map(one, fields("b", "c"))), await join(fields("d", "e")))
                await attempt(one(Field(name="missing")))
                slow = one(Field(name="slow"))
                for _ in range(20):  # so that it has started, however busy the machine
                    await asyncio.sleep(0)
                await attempt(asyncio.wait_for(slow, 0.05))
                await read(count(Field(number=2)))
                await attempt(read(count(Field(name="broken", number=1))))
                endless = count(Field(name="endless", number=1))
                print(await endless.read(), endless.cancel(), await endless.code())
                await read(echo(fields("f", "g")))
                talk = echo()
                for each in fields("h", "i"):
                    await talk.write(each)
                    print(await talk.read())
                await talk.done_writing()
                print(await talk.read(), await talk.code())
                print(await count(Field(name="endless", number=2)).read())
            async with grpc.aio.insecure_channel(NOWHERE) as channel:
                await attempt(stubs(channel)[0](Field()))
                await attempt(read(stubs(channel)[1](Field())))
                await attempt(asyncio.wait_for(channel.channel_ready(), 0.05))
        asyncio.run(main())
        """,
    )
    assert run["gaps"] == [] and "no such field" in run["stdout"]
    project.edit("agent.py", '"h", "i"', '"h", "z"')
    assert project.diverges(run)["path"] == "messages[1]"


def packed(message):
    holder = any_pb2.Any()
    holder.Pack(message)
    return holder


@pytest.mark.parametrize(
    "message",
    [
        ErrorInfo(reason="é", metadata={"b": "2", "a": ""}),
        HistogramDataPoint(
            sum=0,
            bucket_counts=[2**63],
            explicit_bounds=[0.1, float("inf")],
            exemplars=[{"span_id": b"\xff"}],
        ),
        type_pb2.Option(value=packed(Field(kind=99, options=[{}]))),
        type_pb2.Option(value=any_pb2.Any(type_url="x/unknown.Type", value=b"\xff")),
        struct_pb2.Struct(
            fields={"password": {"list_value": {"values": [{"null_value": 0}, {"number_value": 1}]}}}
        ),
        descriptor_pb2.FileDescriptorProto.FromString(type_pb2.DESCRIPTOR.serialized_pb),
    ],
    ids=lambda message: type(message).__name__,
)
def test_a_protobuf_survives_as_json(message):
    cls = type(message)
    stored = stored_message(message.SerializeToString(), cls)
    assert "$bytes" not in stored and cls.FromString(raw_message(stored, cls)) == message
