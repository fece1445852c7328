"""What recording adds to a MySQL query, a MongoDB command and a gRPC call, in the agent's CPU time.

It needs `mysqld` and `mongod` on PATH or in SERVERS_BIN.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
from measuring import heading, scratch_project
from support.databases import MongoDB, MySQL
from support.project import free_port
from support.servers import PASSWORD

AGENT = """
    import json, os, time, grpc, pymongo, pymysql
    from google.protobuf.type_pb2 import Field

    mysql_port, mongodb_port, grpc_port = map(int, os.environ["PORTS"].split())
    login = {"host": "127.0.0.1", "password": os.environ["PASSWORD"]}
    cursor = pymysql.connect(port=mysql_port, user="tester", **login).cursor()
    things = pymongo.MongoClient(port=mongodb_port, username="tester", **login).shop.things
    things.drop(), things.insert_many({"n": n, "text": "some text"} for n in range(1000))
    echo = grpc.insecure_channel(f"127.0.0.1:{grpc_port}").unary_unary(
        "/shop.Fields/Echo", Field.SerializeToString, Field.FromString
    )
    ROWS = "WITH RECURSIVE t(n) AS (SELECT 1 UNION SELECT n + 1 FROM t LIMIT %s) SELECT n, 'text' FROM t"

    def seconds(work, times):
        def once():
            start = time.process_time()
            for _ in range(times):
                work()
            return (time.process_time() - start) / times
        return min(once() for _ in range(5))

    costs = {"gRPC, one message": seconds(lambda: echo(Field(name="a")), 100)}
    for rows, times in (1, 100), (100, 20), (1000, 4):
        costs[f"MySQL, {rows} rows"] = seconds(lambda: cursor.execute(ROWS, [rows]), times)
        costs[f"MongoDB, {rows} documents"] = seconds(lambda: list(things.find().limit(rows)), times)
    print(json.dumps(costs))
"""


def main():
    heading()
    methods = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("shop.Fields", methods)]
    )
    server.add_insecure_port(f"127.0.0.1:{(port := free_port())}")
    server.start()
    with scratch_project() as project, closing(MySQL()) as mysql, closing(MongoDB()) as mongodb:
        mysql.start(), mongodb.start()
        project.env |= {"PORTS": f"{mysql.port} {mongodb.port} {port}", "PASSWORD": PASSWORD}
        project.write("agent.py", AGENT)
        bare = json.loads(project.shell("python", "agent.py").stdout)
        recorded = json.loads(project.cli("run", "agent.py").stdout)
    server.stop(0)
    for case, seconds in sorted(recorded.items()):
        print(f"{case:28} +{(seconds - bare[case]) * 1000:7.2f} ms  {seconds / bare[case]:5.1f} times")


if __name__ == "__main__":
    main()
