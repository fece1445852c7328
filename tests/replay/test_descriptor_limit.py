"""An app that has used up its file descriptors replays as it was recorded."""

APP = """
    import os, resource
    from otel_agent_replay import capture, tool
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    @tool
    def double(number):
        return 2 * number

    @capture()
    def job(number):
        return double(number)

    try:
        while True:
            os.open(os.devnull, os.O_RDONLY)
    except OSError:
        print(double(21), job(1), job(2))
    """


def test_an_app_with_no_descriptor_left_replays_and_diverges(project):
    project.write("app.py", APP)
    project.cli("run", "app.py")
    for run in project.json("ls"):
        project.offline("replay", run["trace_id"])
    project.edit("app.py", "return double(number)", "return double(-number)")
    assert "diverged" in project.offline("replay", "last", code=1).stderr
