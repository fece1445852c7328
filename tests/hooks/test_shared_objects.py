"""A tool that changes a framework's object runs in a replay, unless it made that object itself."""

from support.tooling import served


def test_only_tools_that_share_an_object_run_again(project):
    run = served(
        project,
        """
        from otel_agent_replay import tool
        from otel_agent_replay.hooks.libraries import shared_objects
        import sched

        # A class that is not the user's, so no snapshot follows its objects.
        shared_objects.watch(sched.scheduler, "enterabs", "missing_in_this_release")
        shared, holder = sched.scheduler(), sched.scheduler()

        @tool
        def change(): ran("change"); shared.enterabs(1, 1, print)
        @tool
        def around(): ran("around"); change()
        @tool
        def private(): ran("private"); sched.scheduler().enterabs(1, 1, print)
        @tool
        def make(): ran("make"); holder.late = sched.scheduler()
        @tool
        def change_late(): ran("change_late"); holder.late.enterabs(1, 1, print)

        around(), private(), make(), change_late()
        print(len(shared.queue), len(holder.late.queue))
        """,
        reruns=["around", "change", "make", "change_late"],
    )
    assert run["stdout"] == "1 1\n"
