"""Runs one of these agents under a tracing SDK: `traced.py SDK AGENT [--hide] [the agent's options]`.

With `--hide`, the SDK is told to hide content in the way that its manual gives.
"""

import importlib
import os
import sys

sdk, agent_name = sys.argv.pop(1), sys.argv.pop(1)
if hide := "--hide" in sys.argv:
    sys.argv.remove("--hide")
support = importlib.import_module("support")
is_langchain = agent_name == "langgraph_agent"
USER, SESSION = "ada", "chat-7"


def load(trace_tool):
    """Import the agent. LangChain reports its own tools, and any other agent's get the SDK's decorator."""
    agent = importlib.import_module(agent_name)
    if not is_langchain:
        support.TOOLS[:] = map(trace_tool, support.TOOLS)
    return agent


def with_keywords_traced(ask, decorate):
    """Return `ask`, with the SDK's decorator around the request and not the client."""
    return lambda client, **request: decorate(lambda **request: ask(client, **request))(**request)


def with_langfuse():
    from langfuse import Langfuse, observe, propagate_attributes

    client = Langfuse(mask=(lambda data, **_: "<hidden>") if hide else None)
    agent = load(observe(as_type="tool"))
    run = agent.main
    if is_langchain:
        from langchain_core.runnables import RunnableLambda
        from langfuse.langchain import CallbackHandler

        def run():
            return RunnableLambda(lambda _: agent.main()).invoke({}, {"callbacks": [CallbackHandler()]})
    elif agent_name == "anthropic_messages":  # Langfuse has no wrapper for it, so the app reports each call
        ask = agent.ask

        def reported_ask(anthropic, messages):
            with client.start_as_current_observation(
                as_type="generation",
                name="ask",
                model=support.options.model,
                input={"system": support.SYSTEM, "messages": messages},
            ) as generation:
                reply = ask(anthropic, messages)
                usage = reply.usage
                generation.update(
                    output=reply.content,
                    usage_details={
                        "input": usage.input_tokens,
                        "output": usage.output_tokens,
                        "cache_read_input_tokens": usage.cache_read_input_tokens,
                    },
                )
                return reply

        agent.ask = reported_ask
    elif agent_name in ("gemini_content", "bedrock_converse"):
        agent.ask = with_keywords_traced(agent.ask, observe(as_type="generation"))
    else:
        importlib.import_module("langfuse.openai")
    with propagate_attributes(user_id=USER, session_id=SESSION):
        return observe(name="support", as_type="agent")(run)()


def with_mlflow():
    import mlflow

    def mask(span):
        span.set_inputs({"messages": "[REDACTED]"})
        span.set_outputs("[REDACTED]")

    if hide:
        mlflow.tracing.configure(span_processors=[mask])
    getattr(mlflow, "langchain" if is_langchain else agent_name.partition("_")[0]).autolog()
    agent = load(mlflow.trace(span_type="TOOL"))

    @mlflow.trace(name="support", span_type="AGENT")
    def run():
        mlflow.update_current_trace(tags={"user_id": USER, "session_id": SESSION})
        return agent.main()

    return run()


def with_langsmith():
    if hide:
        os.environ.update(LANGSMITH_HIDE_INPUTS="true", LANGSMITH_HIDE_OUTPUTS="true")
    from langchain_core.prompts import ChatPromptTemplate
    from langsmith import run_trees, traceable, wrappers
    from opentelemetry import trace

    agent = load(traceable(run_type="tool"))
    if agent_name == "bedrock_converse":
        agent.ask = with_keywords_traced(agent.ask, traceable(run_type="llm"))
    wraps = {
        "OpenAI": wrappers.wrap_openai,
        "Anthropic": wrappers.wrap_anthropic,
        "Client": wrappers.wrap_gemini,
    }
    for name, wrap in wraps.items():
        if client := getattr(agent, name, None):
            setattr(agent, name, lambda client=client, wrap=wrap, **options: wrap(client(**options)))

    @traceable(name="support", metadata={"user_id": USER, "session_id": SESSION})
    def run():
        ChatPromptTemplate([("user", "{question}")]).invoke({"question": support.QUESTION})
        return agent.main()

    try:
        return run()
    finally:
        run_trees.get_cached_client().flush()
        trace.get_tracer_provider().force_flush()


print({"langfuse": with_langfuse, "mlflow": with_mlflow, "langsmith": with_langsmith}[sdk]())
