"""Installs every hook, once per process."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from . import approvals, callers, guarded_calls, lanes, patches, processes, session_ids, signals
from .ambient import clock, files, folders, literals, randomness, stdin, variables
from .http import aiohttp, client, httpx, telemetry
from .servers import others
from .session import within
from .sockets import blocking, descriptors, lookups, transports
from .tools import state
from .tools.stdout_log import watch_stdout

# Every recorded process imports these modules, and calls their `install()` in this order.
_CORE_HOOKS = (
    *(literals, lanes, clock, randomness, variables, files, folders, stdin, approvals, processes),
    *(lookups, blocking, descriptors, transports),
    *(httpx, client, aiohttp, telemetry, others, guarded_calls, signals, session_ids),
)

LIBRARY_HOOKS = {
    "agents.agent": "libraries.openai_agents:install_agent_tools",
    "agents.handoffs": "libraries.openai_agents:install_handoffs",
    "agents.run_state": "libraries.openai_agents:install_approvals",
    "agents.run_internal.tool_actions": "libraries.openai_agents_tools:install",
    "anthropic.lib.tools._beta_builtin_memory_tool": "libraries.anthropic:install_tools",
    "anthropic.lib.tools._beta_functions": "libraries.anthropic:install_tools",
    "anthropic.lib.tools._beta_runner": "libraries.anthropic:install_runner",
    "anthropic.lib.tools._toolsets._base": "libraries.anthropic:install_toolsets",
    "claude_agent_sdk": "libraries.claude_agent_sdk:install",
    "claude_agent_sdk._internal.transport.subprocess_cli": "libraries.claude_agent_sdk:install_transport",
    "azure.identity": "libraries.azure_identity:install",
    "azure.identity.aio": "libraries.azure_identity:install",
    "botocore.session": "libraries.botocore:install",
    "google.auth": "libraries.google_auth:install",
    "google.adk.agents.context": "libraries.google_adk:install_context",
    "google.adk.auth.credential_service.in_memory_credential_service": (
        "libraries.google_adk:install_credentials"
    ),
    "google.adk.memory.in_memory_memory_service": "libraries.google_adk:install_memory",
    "google.adk.runners": "libraries.google_adk:install_runner",
    "google.adk.sessions.in_memory_session_service": "libraries.google_adk:install_sessions",
    "google.adk.tools.base_tool": "libraries.google_adk:install_tools",
    "agno.agent.agent": "libraries.agno:install_agent",
    "agno.db.in_memory.in_memory_db": "libraries.agno:install_database",
    "agno.team.team": "libraries.agno:install_team",
    "agno.tools.function": "libraries.agno:install_tools",
    "agno.utils.timer": "libraries.stopwatch:install",
    "strands": "libraries.strands:install",
    "strands.tools.executors._executor": "libraries.stopwatch:install",
    "grpc._channel": "libraries.grpc_sync:install",
    "grpc._utilities": "libraries.grpc_sync:install_readiness",
    "grpc.aio._channel": "libraries.grpc_asyncio:install",
    "aiosmtplib": "libraries.smtp_asyncio:install",
    "smtplib": "libraries.smtplib:install",
    "agent_framework._harness._file_access": "libraries.agent_framework:install_file_stores",
    "agent_framework._harness._file_memory": "libraries.agent_framework:install_state",
    "agent_framework._harness._memory": "libraries.agent_framework:install_state",
    "agent_framework._harness._todo": "libraries.agent_framework:install_state",
    "agent_framework._sessions": "libraries.agent_framework:install_state",
    "agent_framework._tools": "libraries.agent_framework:install_tools",
    "agent_framework._types": "libraries.agent_framework:install_contents",
    "agent_framework_orchestrations._handoff": "libraries.agent_framework:install_handoffs",
    "autogen_agentchat.agents": "libraries.autogen:install_agents",
    "autogen_core": "libraries.autogen:install_runtime",
    "autogen_core.memory": "libraries.autogen:install_memory",
    "autogen_core.model_context": "libraries.autogen:install_model_contexts",
    "autogen_core.tools": "libraries.autogen:install_tools",
    "autogen_ext.code_executors.docker": "libraries.autogen:install_executor",
    "autogen_ext.code_executors.local": "libraries.autogen:install_executor",
    "autogen_ext.memory.canvas._text_canvas": "libraries.autogen:install_canvas",
    "deepagents.backends.filesystem": "libraries.file_stores:install",
    "deepagents.backends.state": "libraries.deepagents:install",
    "deepagents.middleware.filesystem": "libraries.deepagents:install_file_tools",
    "langchain_core.tracers.event_stream": "libraries.langgraph:install_event_streams",
    "langgraph.pregel._loop": "libraries.langgraph:install_subgraph_streams",
    "langgraph.pregel._messages": "libraries.langgraph:install_message_streams",
    "langgraph.runtime": "libraries.langgraph:install_stream_writer",
    "langgraph.store.memory": "libraries.langgraph:install_store",
    "langgraph.types": "libraries.langgraph:install_interrupt",
    "django.contrib.auth.base_user": "libraries.django_sessions:install_user",
    "django.contrib.contenttypes.models": "libraries.django_caches:install_content_types",
    "django.contrib.sessions.backends.base": "libraries.django_sessions:install_store",
    "django.contrib.sites.models": "libraries.django_caches:install_sites",
    "django.core.signing": "libraries.django_sessions:install_signing",
    "django.middleware.csrf": "libraries.django_sessions:install_csrf",
    "argon2": "libraries.password_checks:install_argon2",
    "bcrypt": "libraries.password_checks:install_bcrypt",
    "django.contrib.auth.hashers": "libraries.password_checks:install_django",
    "passlib.context": "libraries.password_checks:install_passlib",
    "pwdlib": "libraries.password_checks:install_pwdlib",
    "werkzeug.security": "libraries.password_checks:install_werkzeug",
    "crewai.llm": "libraries.crewai:install_litellm",
    "crewai.llms.base_llm": "libraries.crewai:install_models",
    "crewai.tools.base_tool": "libraries.crewai:install_tools",
    "crewai.tools.structured_tool": "libraries.crewai:install_structured_tools",
    "haystack.document_stores.in_memory.document_store": "libraries.haystack:install_document_store",
    "haystack.tools.tool": "libraries.haystack:install_tools",
    "llama_index.core.storage.chat_store.simple_chat_store": "libraries.llama_index:install_chat_store",
    "llama_index.core.storage.kvstore.simple_kvstore": "libraries.llama_index:install_key_value_store",
    "llama_index.core.tools.types": "libraries.llama_index:install_tools",
    "workflows.context.context": "libraries.llama_workflows:install",
    "pydantic_ai.agent": "libraries.pydantic_ai:install",
    "pydantic.env_settings": "libraries.pydantic_settings:install_v1",
    "pydantic.v1.env_settings": "libraries.pydantic_settings:install_v1",
    "pydantic_settings": "libraries.pydantic_settings:install",
    "smolagents.tools": "libraries.smolagents:install",
    "uvloop": "libraries.uvloop:install",
    "gevent": "greenlets:install_greenlets",
    "gevent.socket": "greenlets:install_sockets",
    "concurrent.futures.process": "workers:install_executor",
    "multiprocessing.pool": "workers:install_pool",
    "multiprocessing.spawn": "workers:install_spawn",
    "ddtrace.ext.git": "libraries.ddtrace:install_git",
    "ddtrace.internal.http": "libraries.ddtrace:install",
    "ddtrace.internal.remoteconfig.client": "libraries.ddtrace:install",
    "ddtrace.internal.telemetry.writer": "libraries.ddtrace:install",
    "ddtrace.internal.writer.writer": "libraries.ddtrace:install",
    "ddtrace.profiling.scheduler": "libraries.ddtrace:install",
    "ddtrace.vendor.dogstatsd.base": "libraries.ddtrace:install",
    "dspy.adapters.types.tool": "libraries.dspy:install_tools",
    "dspy.clients.cache": "libraries.dspy:install_cache",
    "huggingface_hub._snapshot_download": "libraries.huggingface_hub:install_snapshot",
    "huggingface_hub.file_download": "libraries.huggingface_hub:install_file",
    "litellm": "libraries.litellm:install",
    "litellm.litellm_core_utils.get_model_cost_map": "libraries.litellm:install_price_map",
    "nltk.data": "libraries.nltk:install_data",
    "nltk.downloader": "libraries.nltk:install_downloader",
    "tiktoken.load": "libraries.tiktoken:install",
    "aiohttp": "sockets.aiohttp:install",
    "mcp.client._memory": "mcp:install_memory_transport",
    "mcp.client.session": "mcp:install_session",
    "mcp.client.sse": "mcp:install_transport",
    "mcp.client.stdio": "mcp:install_transport",
    "mcp.client.streamable_http": "mcp:install_transport",
    "mcp.client.websocket": "mcp:install_transport",
    "mcp.shared.direct_dispatcher": "mcp:install_direct_dispatcher",
    "mcp.shared.jsonrpc_dispatcher": "mcp:install_jsonrpc_dispatcher",
    "celery.app.base": "jobs.celery_calls:install_app",
    "celery.app.control": "jobs.celery_calls:install_control",
    "celery.app.task": "jobs.celery_calls:install_task",
    "celery.app.trace": "jobs.celery:install_tracer",
    "celery.result": "jobs.celery_calls:install_results",
    "celery.worker.worker": "jobs.celery:install_worker",
    "gradio.analytics": "jobs.gradio:install_analytics",
    "gradio.blocks": "jobs.gradio:install_blocks",
    "gradio.routes": "jobs.gradio:install_routes",
    "gradio.utils": "jobs.gradio:install_utilities",
    "ipykernel.kernelapp": "jobs.interactive:install_kernel",
    "IPython.core.interactiveshell": "jobs.interactive:install_cells",
    "IPython.terminal.interactiveshell": "jobs.interactive:install_prompt",
    "jupyter_client.launcher": "jobs.interactive:install_kernel_launcher",
    "rq.job": "jobs.rq:install_job",
    "rq.queue": "jobs.rq:install_queue",
    "rq.suspension": "jobs.rq:install_suspension",
    "rq.worker": "jobs.rq:install_worker",
    "rq.worker_pool": "jobs.rq:install_pool",
    "streamlit.error_util": "jobs.interactive:install_streamlit_errors",
    "streamlit.runtime.runtime": "jobs.interactive:install_streamlit_runtime",
    "streamlit.runtime.scriptrunner.exec_code": "jobs.interactive:install_streamlit_scripts",
    "daphne.server": "servers.daphne:install",
    "django.core.handlers.exception": "servers.wsgi:install_django",
    "django.utils.autoreload": "servers.django:install_autoreload",
    "django.views.debug": "servers.django:install_debug",
    "falcon.app": "servers.wsgi:install_falcon",
    "falcon.asgi.app": "servers.wsgi:install_falcon",
    "flask.app": "servers.wsgi:install_flask",
    "granian.server.common": "servers.granian:install",
    "gunicorn.app.base": "servers.gunicorn:install",
    "hypercorn.asyncio.run": "servers.hypercorn:install_worker",
    "hypercorn.run": "servers.hypercorn:install_command",
    "quart.app": "servers.asgi:install_quart",
    "tornado.process": "servers.tornado:install_processes",
    "tornado.web": "servers.tornado:install",
    "uvicorn": "servers.uvicorn:install",
    "waitress": "servers.wsgi:install_waitress",
    "werkzeug.serving": "servers.wsgi:install_werkzeug",
    "wsgiref.simple_server": "servers.wsgi:install_wsgiref",
    "asyncpg.connection": "databases.asyncpg:install",
    "asyncpg.pool": "databases.asyncpg:install_pool",
    "django.db.backends.base.base": "databases.connection_setup:install_django",
    "langgraph.store.base.batch": "databases.langgraph_store:install",
    "django.db.backends.sqlite3.base": "databases.connection_setup:install_django_probes",
    "psycopg_pool": "databases.connection_setup:install_psycopg_pool",
    "sqlalchemy.engine.default": "databases.connection_setup:install_sqlalchemy_dialect",
    "sqlalchemy.pool.base": "databases.connection_setup:install_sqlalchemy_pool",
    "duckdb": "databases.duckdb:install",
    "MySQLdb": "databases.drivers:install_connect",
    "psycopg.connection": "databases.psycopg:install_sync",
    "psycopg.connection_async": "databases.psycopg:install_async",
    "psycopg2": "databases.psycopg2:install",
    "psycopg2.extras": "databases.psycopg2:install_extras",
    "pymongo": "databases.pymongo:install",
    "pymysql": "databases.pymysql:install",
    "pyodbc": "databases.drivers:install_connect",
    "redis.asyncio.connection": "databases.redis:install_async",
    "redis.connection": "databases.redis:install_sync",
    "valkey.asyncio.connection": "databases.redis:install_async",
    "valkey.connection": "databases.redis:install_sync",
    "sqlite3": "databases.sqlite:install",
    "sqlite3.dbapi2": "databases.sqlite:install",
}
"""For each module of a library, the function in this package that hooks it when the agent imports it.

The functions are given by name, so that a process loads no hook for a library that it does not use.
"""

# These are registered up front, because a replay that skips a tool may never import the tool's library.
_LIBRARY_CALLS = {
    state.LibraryCall.LANGGRAPH_EVENT: "libraries.langgraph:repeat_event",
    state.LibraryCall.LANGGRAPH_PUT: "libraries.langgraph:repeat_put",
    state.LibraryCall.LANGGRAPH_WRITE: "libraries.langgraph:repeat_write",
}

# These standard modules can keep a reference of their own to `open`, taken when they are imported.
_MODULES_THAT_BIND_OPEN = ("bz2", "lzma", "tarfile")


@cache
def install() -> None:
    """Install the hooks. Later calls do nothing."""
    for hook in _CORE_HOOKS:
        hook.install()
    for module, installer in LIBRARY_HOOKS.items():
        patches.on_import(module, _imported_on_call(installer))
    for call, function in _LIBRARY_CALLS.items():
        state.library_call_handlers[call] = _imported_on_call(function)
    watch_stdout()
    _rebind_imported_names()


def _imported_on_call(path: str) -> Callable[..., None]:
    """Return a function that imports `module:function` from this package and calls it."""
    module, _, name = path.partition(":")

    def call(*args: Any) -> None:
        with within(None):  # the files that the import reads are not part of the agent's run
            function = getattr(import_module(f".{module}", __package__), name)
        function(*args)

    return call


def _rebind_imported_names() -> None:
    """Point names that were imported before the hooks, as in `from time import time`, at the hooks."""
    for module in [*callers.user_modules(), *filter(None, map(sys.modules.get, _MODULES_THAT_BIND_OPEN))]:
        for name, value in list(vars(module).items()):
            if id(value) in patches.replaced:
                setattr(module, name, patches.outermost_hook(value))
    if "glob" not in sys.modules:
        return
    # From Python 3.13, `Path.glob` goes through a class that keeps `os` functions as static methods.
    for cls in [value for value in vars(sys.modules["glob"]).values() if isinstance(value, type)]:
        for name, value in list(vars(cls).items()):
            if isinstance(value, staticmethod) and id(value.__func__) in patches.replaced:
                setattr(cls, name, staticmethod(patches.outermost_hook(value.__func__)))
