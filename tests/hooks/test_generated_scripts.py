"""A script that an agent writes, runs and deletes is not mistaken for code that has changed."""

from support.tooling import LOOP, obey, served


def test_a_deleted_script_makes_no_tool_run_again(project, world):
    obey(world)
    served(
        project,
        LOOP,
        """
        import random, subprocess, sys

        def run_code():
            ran("run_code")
            with open("scratch.py", "w") as file:
                file.write("import random; print(random.random())")
            output = subprocess.check_output([sys.executable, "scratch.py"], text=True)
            os.remove("scratch.py")
            return output, random.random()

        use("run_code", run_code)
        """,
    )
