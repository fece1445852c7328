"""A recorded ASGI service at 200 concurrent requests: CPU over the bare service, and memory. Linux only.

Usage: python benchmarks/asgi_service.py [ROUNDS]. Exits 1 where a target is missed.
"""

import asyncio
import secrets
import statistics
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from measuring import heading, report, scratch_project, server_cpu
from support.project import KEYS, eventually, free_port, http
from support.world import call

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 9
CLIENTS, REQUESTS_EACH = 200, 3


@contextmanager
def service(project, *launcher):
    """Gives the service's first process, with its `port`."""
    port = free_port()
    command = *launcher, "uvicorn", "tool_service:app", "--port", str(port), "--log-level", "warning"
    with subprocess.Popen(command, cwd=project.dir, env=project.env | KEYS) as process:
        try:
            eventually(lambda: http(f"http://127.0.0.1:{port}")[0])
            process.port = port
            yield process
        finally:
            process.terminate()


async def client(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for _ in range(REQUESTS_EACH):
        target, token = f"/ask?question={secrets.token_hex(100)}", secrets.token_hex()
        writer.write(f"GET {target} HTTP/1.1\r\nhost: shop\r\nauthorization: Bearer {token}\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        await reader.readuntil(b"}")
    writer.close()


def cpu_under_load(process):
    async def load():
        await asyncio.gather(*(client(process.port) for _ in range(CLIENTS)))

    before = server_cpu(process.pid)
    asyncio.run(load())
    return server_cpu(process.pid) - before


def resident_megabytes(pid):
    """Of a process and its children."""
    own = int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0]) / 1000
    return own + sum(map(resident_megabytes, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def main():
    heading()
    with scratch_project() as project:
        project.world.turns = [call("find_order", order="A-17")]
        with service(project) as bare, service(project, "agent-replay", "run", "--") as recorded:
            cpu_under_load(bare), cpu_under_load(recorded)  # the SDK imports much on its first call
            ratios, resident = [], []
            for number in range(2, ROUNDS + 2):
                ratios.append(cpu_under_load(recorded) / cpu_under_load(bare))
                resident.append(resident_megabytes(recorded.pid))
                report(f"resident after {number * CLIENTS * REQUESTS_EACH:,} requests", resident[-1], " MB")
        missed = report("CPU, over the bare service", statistics.median(ratios), target=1.3)
        missed |= report("resident at the end, over the first", resident[-1] / resident[0], target=1.05)
        runs = project.json("sql", "select count(*) as n from runs where model_calls = 1 and tool_calls = 1")
        assert runs == [{"n": (ROUNDS + 1) * CLIENTS * REQUESTS_EACH}]
        return missed


if __name__ == "__main__":
    sys.exit(main())
