"""What is raised into the agent from outside reaches it, even in the middle of a hook."""

from support.agents import ASK

from otel_agent_replay import open_store

HANDLERS = """
    import functools, pathlib, signal, time
    from otel_agent_replay import capture, tool

    class Deadline:
        def __call__(self, number, frame):
            del number, frame
            raise TimeoutError("late")

    def once(*_):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        raise TimeoutError("late")

    @tool
    def echo(value):
        return value

    def work():
        echo(1), os.path.getsize("agent.py"), os.listdir(), pathlib.Path("notes.txt").read_text(), time.time()

    def count_missed():
        missed = 0
        for number in range(60):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0002 + number * 0.00003)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    work()
                time.sleep(0.5)
                missed += 1
            except (TimeoutError, TypeError):
                pass
            if signal.getsignal(signal.SIGALRM) is signal.SIG_IGN:
                signal.signal(signal.SIGALRM, once)
        return missed
"""


def test_what_a_signal_handler_raises_is_never_swallowed_and_recording_goes_on(project):
    project.write("notes.txt", "word " * 2000)
    project.write(
        "agent.py",
        ASK,
        HANDLERS,
        """
        signal.signal(signal.SIGALRM, first := Deadline())  # before the hooks
        with capture():
            assert signal.getsignal(signal.SIGALRM) is first
            missed = [count_missed()]
            # `divmod` stands for a handler in C. It raises a TypeError.
            for handler in Deadline().__call__, functools.partial(Deadline()), once, divmod:
                signal.signal(signal.SIGALRM, handler)
                missed.append(count_missed())
            print(missed)
            ask("still recorded")
        """,
    )
    assert project.shell("python", "agent.py").stdout == "[0, 0, 0, 0, 0]\n"
    run = open_store(project.home).run("last")
    assert run["model_calls"] == 1
    assert [gap for gap in run["gaps"] if "was interrupted" not in gap] == []


def test_what_another_thread_or_a_greenlets_timer_raises_is_never_swallowed(project):
    project.write(
        "agent.py",
        """
        import ctypes, threading, gevent
        from otel_agent_replay.hooks.containment import contained
        from otel_agent_replay.hooks.session import process_session

        class Expired(Exception):
            def __init__(self):
                super().__init__("late")

        def from_thread(kind):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(threading.get_ident()), ctypes.py_object(kind))
            while True:
                pass

        def from_timer(kind):
            with gevent.Timeout(0.001, kind("late")):
                gevent.sleep(60)

        for interrupt, kind in (from_thread, Expired), (from_thread, TimeoutError), (from_timer, ValueError):
            try:
                with contained(process_session(), "working"):
                    interrupt(kind)
            except kind:
                print("reached")
        """,
    )
    assert project.record("agent.py")["stdout"] == "reached\n" * 3


def test_a_timeout_from_another_thread_is_not_taken_for_a_failed_system_call(project):
    """It is thrown in at each line of ours in turn, as `PyThreadState_SetAsyncExc` does it."""
    project.write(
        "agent.py",
        """
        import ctypes, itertools, os, sys, threading
        import otel_agent_replay

        OURS = os.path.dirname(otel_agent_replay.__file__)
        throw, this_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc, ctypes.c_ulong(threading.get_ident())

        @otel_agent_replay.tool
        def work(number):
            os.listdir("."), os.stat("agent.py")

        def tracer(frame, event, _):
            if not frame.f_code.co_filename.startswith(OURS):
                return None
            place = frame.f_code, frame.f_lineno
            if event == "line" and place not in tried and not frame.f_code.co_flags & 0x20:  # no generator
                tried[place] = None
                throw(this_thread, ctypes.py_object(TimeoutError))
            return tracer

        work(-1)
        tried, swallowed = {}, []
        for number in itertools.count():
            known = len(tried)
            try:
                sys.settrace(tracer)
                work(number)
                sys.settrace(None)
            except TimeoutError:
                continue
            if len(tried) == known:
                break
            swallowed.append(next(reversed(tried)))
        print(len(tried) > 100, swallowed)
        """,
    )
    assert project.cli("run", "agent.py").stdout == "True []\n"
