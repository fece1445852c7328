"""A library's hooks are registered by name, and are loaded only when the agent imports the library."""

from importlib import import_module

import pytest

from otel_agent_replay.hooks.install import LIBRARY_HOOKS


@pytest.mark.parametrize("path", sorted(set(LIBRARY_HOOKS.values())))
def test_each_registered_installer_exists(path):
    module, _, function = path.partition(":")
    assert callable(getattr(import_module(f"otel_agent_replay.hooks.{module}"), function))


def test_only_the_hooks_of_imported_libraries_are_loaded(project):
    project.write(
        "agent.py",
        """
        import re, sqlite3, sys
        print([name.partition("hooks.")[2] for name in sys.modules if re.search("hooks.(lib|data).*[.]", name)])
        """,
    )
    loaded = project.cli("run", "agent.py").stdout
    assert "'databases.sqlite'" in loaded
    assert not [name for name in ("libraries", "postgres", "redis", "mysql", "mongo") if name in loaded]


def test_a_pool_that_only_tools_use_is_not_opened_in_a_replay(project):
    project.write("asyncpg/__init__.py", "")
    project.write(
        "asyncpg/pool.py",
        """
        class Pool:
            is_open = False
            async def _initialize(self): self.is_open = True
            async def _acquire(self): return self.is_open
        """,
    )
    project.write(
        "agent.py",
        """
        import asyncio, asyncpg.pool
        from otel_agent_replay import tool

        @tool
        async def query():
            return await pool._acquire()

        async def main():
            await pool._initialize()
            print("queried", await query(), "open", pool.is_open)

        pool = asyncpg.pool.Pool()
        asyncio.run(main())
        """,
    )
    run = project.record("agent.py")
    [gap] = run["gaps"]
    assert gap.startswith("asyncpg.Pool.initialize at agent.py:")
    assert "queried True open False" in project.offline("replay", run["id"], code=None).stdout
