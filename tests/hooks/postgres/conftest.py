import pytest
from support.servers import PASSWORD


@pytest.fixture
def check_program(project, postgres):
    """Check that a program prints the same bare, recorded, and replayed once its database is gone."""

    def check(*source):
        project.write("agent.py", *source)
        database = project.env["DATABASE_URL"].rpartition("/")[2]
        plain = project.shell("python", "agent.py").stdout
        postgres.sql(f"DROP DATABASE {database} WITH (FORCE)")
        postgres.sql(f"CREATE DATABASE {database}")
        run = project.record("agent.py")
        assert (run["stdout"].splitlines(), run["gaps"]) == (plain.splitlines(), [])
        postgres.sql(f"DROP DATABASE {database} WITH (FORCE)")
        project.reproduces(run)
        project.offline("export", run["trace_id"], "--format", "otlp", "-o", "run.json")
        assert PASSWORD not in project.read("run.json")
        return run

    return check
