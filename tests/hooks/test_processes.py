"""Subprocesses are answered by stand-ins, and Python children that are agents are replayed."""

import pytest
from support.project import outline

WAYS = r"""
    import asyncio, os, select, signal, subprocess, sys, tempfile, time, traceback
    from subprocess import PIPE, STDOUT, Popen

    def sh(script):
        return ["sh", "-c", "echo ran >> $HOME/effects; " + script]

    def attempt(action):
        try:
            print(action())
        except Exception as error:
            print(repr(error), [frame.name for frame in traceback.extract_tb(error.__traceback__)])

    print(subprocess.run(sh("echo out; echo err >&2; exit 3"), capture_output=True, text=True))
    print(subprocess.check_output(sh("tr a-z A-Z"), input=b"shout\0\xff"))
    print(len(subprocess.run(sh("cat"), input=b"x" * 300_000, capture_output=True).stdout))
    print(subprocess.run(sh("head -c 1"), input=b"y" * 300_000, capture_output=True).stdout)
    print(subprocess.getstatusoutput("echo a; echo b >&2"), os.popen("echo popen").read(), os.system("exit 2"))
    print(subprocess.call(sh("kill -TERM $$")))
    attempt(lambda: subprocess.run(["no-such-program"]))
    attempt(lambda: subprocess.run(sh("exit 1"), check=True))
    attempt(lambda: subprocess.run(sh("exec sleep 30"), timeout=0.2, capture_output=True))

    with Popen(sh("echo 1; echo 2 >&2; echo 3"), stdout=PIPE, stderr=STDOUT, text=True) as lines:
        print(list(lines.stdout))

    first = Popen(sh("echo b; echo a"), stdout=PIPE)
    second = Popen(["sort"], stdin=first.stdout, stdout=PIPE)
    first.stdout.close()
    print(second.communicate(), first.wait())

    with Popen(sh("cat"), stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as chat:
        for word in "one", "two":
            print(word, file=chat.stdin)
            print(chat.stdout.readline(), chat.poll())

    with Popen(sh("cat"), stdin=PIPE, stdout=PIPE) as session:
        for word in b"three", b"four":
            os.write(session.stdin.fileno(), word)
            select.select([session.stdout], [], [])
            print(os.read(session.stdout.fileno(), 99))

    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as taken:
        given.write(b"from a file")
        given.seek(0)
        subprocess.run(sh("cat"), stdin=given, stdout=taken)
        taken.seek(0)
        print(taken.read())

    polite = Popen(sh("trap 'echo bye; exit 7' TERM; echo up; while :; do sleep 0.02; done"), stdout=PIPE)
    print(polite.stdout.readline())
    polite.terminate()
    print(polite.stdout.read(), polite.wait())

    group = Popen(sh("sleep 30"), stdout=PIPE, preexec_fn=os.setsid)
    attempt(lambda: group.communicate(timeout=0.2))
    os.killpg(os.getpgid(group.pid), signal.SIGKILL)
    print(group.communicate(), group.returncode)

    slow = Popen(sh("read line; exit 4"), stdin=PIPE)
    for _ in range(2):
        attempt(lambda: slow.wait(0.05))
    slow.stdin.close()
    print(slow.wait(30))

    async def main():
        process = await asyncio.create_subprocess_exec(*sh("rev"), stdin=PIPE, stdout=PIPE)
        print(await process.communicate(b"async\n"), process.returncode)
        process = await asyncio.create_subprocess_shell("echo x; echo y", stdout=PIPE)
        print([line async for line in process.stdout], await process.wait())
        process = await asyncio.create_subprocess_exec(*sh("exec sleep 30"), stdout=PIPE)
        try:
            await asyncio.wait_for(process.communicate(), 0.2)
        except TimeoutError:
            process.kill()
            print("killed", await process.wait())

    asyncio.run(main())
"""


def test_every_way_to_run_a_process(project):
    project.write("agent.py", WAYS)
    bare = project.shell("python", "agent.py")
    run = project.record("agent.py")
    assert run["stdout"].splitlines() == bare.stdout.splitlines()
    assert run["gaps"] == []
    effects = project.read("../effects")
    assert project.offline("replay", run["trace_id"]).stdout.splitlines() == run["stdout"].splitlines()
    assert project.read("../effects") == effects


def test_polls_and_endings_keep_their_recorded_timing(project):
    project.round_trip("""
        import asyncio, subprocess, time
        process, polls = subprocess.Popen(["sleep", "0.2"]), 0
        while process.poll() is None:
            polls += 1
            time.sleep(0.01)
        print(polls)

        async def nap(seconds):
            await (await asyncio.create_subprocess_exec("sleep", seconds)).wait()
            print(seconds)

        async def main():
            await asyncio.gather(*map(nap, ["0.3", "0.1", "0.2", "0"]))

        asyncio.run(main())
    """)


def test_a_changed_command_or_input_diverges(project):
    source = """
        import subprocess, tempfile
        subprocess.run(["echo", "word"], capture_output=True)
        subprocess.run(["cat"], input=b"piped", capture_output=True)
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(b"filed")
            file.seek(0)
            subprocess.run(["cat"], stdin=file, capture_output=True)
        forgotten = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0)
        forgotten.stdin.write(b"mailed")
    """
    run = project.round_trip(source)
    for step, word in enumerate(["word", "piped", "filed", "mailed"], 1):
        project.write("agent.py", source.replace(word, "other"))
        divergence = project.diverges(run)
        assert (divergence["step"], divergence["recorded"], divergence["actual"]) == (step, word, "other")


ASK = """
    import json, os, subprocess, sys, urllib.request

    def ask(text):
        body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}).encode()
        with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as response:
            return json.load(response)["choices"][0]["message"]["content"]
"""


def test_a_replay_says_what_it_leaves_out_of_a_child(project):
    project.write("child.py", ASK, "print(ask('child'))")
    project.write("agent.py", "import os\nos.system('python child.py')")
    run = project.record("agent.py")
    assert [step["parent"] for step in run["steps"]] == [None, 1]
    notes = " ".join(project.json("replay", "last")["notes"])
    assert "is not shown again" in notes and "an edit to it goes unnoticed" in notes


def test_a_child_that_is_an_agent_is_replayed(project):
    project.write("child.py", ASK, "for line in sys.stdin:\n    print(ask('child: ' + line), flush=True)")
    run = project.round_trip(
        ASK,
        """
        command = [sys.executable, "child.py"]
        print(ask(subprocess.run(command, input="task", capture_output=True, text=True).stdout))
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        for word in "one", "two":
            print(word, file=child.stdin)
            print(child.stdout.readline())
        child.stdin.close()
        print(child.wait())
        """,
    )
    assert [step["parent"] for step in run["steps"]] == [None, 1, None, None, 4, 4]
    project.edit("agent.py", '"task"', '"chore"')
    assert project.diverges(run)["path"] == "stdin"
    project.edit("agent.py", '"chore"', '"task"')
    project.edit("child.py", "child: ", "kid: ")
    assert project.diverges(run)["step"] == 2


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(project, method):
    run = project.round_trip(
        ASK,
        f"""
        import multiprocessing, random
        from concurrent.futures import ProcessPoolExecutor

        def work(text):
            return ask("worker " + text)

        def report(queue):
            queue.put((ask("alone"), random.random()))

        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            with ProcessPoolExecutor(2, context) as executor:
                print(list(executor.map(work, "abc")))
            with context.Pool(1) as pool:
                print(pool.map(work, "de"))
            queue = context.Queue()
            (process := context.Process(target=report, args=(queue,))).start()
            print(queue.get())
            process.join()
        """,
    )
    assert outline(run) == [("model", "gpt-4o")] * 6
    project.edit("agent.py", '"alone"', '"changed"')
    assert project.diverges(run)["actual"] == "changed"
