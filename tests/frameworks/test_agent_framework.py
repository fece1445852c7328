"""Microsoft Agent Framework: tools, middleware, sessions, approvals and hand-offs."""

import pytest
from support.tooling import obey, served, steps_of, tool_names

pytestmark = pytest.mark.thorough

PRELUDE = """
    import asyncio, json, random
    from agent_framework import Agent, Content, FunctionInvocationContext, Message, tool
    from agent_framework.openai import OpenAIChatCompletionClient

    def agent(name, **options):
        return Agent(client=OpenAIChatCompletionClient(model="gpt-4o"), name=name, **options)

    async def ask(asked, session, *calls):
        response = await asked.run(json.dumps(calls), session=session)
        print([message.to_dict() for message in response.messages])
        return response

    @tool
    def add(item: str, context: FunctionInvocationContext) -> float:
        ran("add"); context.session.state.setdefault("cart", []).append(item)
        return random.random()
"""


@pytest.fixture(autouse=True)
def obedient_model(world):
    pytest.importorskip("agent_framework_openai")
    obey(world)


def test_what_tools_change_comes_back(project):
    run = served(
        project,
        PRELUDE,
        """
        from agent_framework import TodoProvider, function_middleware

        @tool(max_invocations=1)
        async def once() -> Content: ran("once"); return Content.from_data(b"\\xff", "image/png")
        def broken(): ran("broken"); raise KeyError("no")
        def unlock(context: FunctionInvocationContext): ran("unlock"); context.add_tools([broken])
        class Counter:
            count = 0
            @tool
            def step(self): ran("step"); self.count += 1
        @function_middleware
        async def watch(context, call_next):
            await call_next()
            print("after", context.function.name)

        async def main():
            counter = Counter()
            inner = agent("inner", tools=[add]).as_tool(propagate_session=True)
            outer = agent("outer", tools=[add, once, broken, counter.step, inner], middleware=[watch])
            session = outer.create_session()
            await ask(outer, session, ["add", {"item": "tea"}], ["once", {}], ["broken", {}], ["step", {}])
            await ask(outer, session, ["once", {}])
            print(session.session_id, session.state["cart"], counter.count, once.invocation_count)
            await ask(outer, other := outer.create_session(), ["inner", {"task": '[["add", {"item": "jam"}]]'}])
            print(other.state["cart"])
            planner = agent("planner", tools=[unlock], context_providers=[TodoProvider()])
            session = planner.create_session()
            await ask(planner, session, ["todos_add", {"todos": [{"title": "shop"}]}], ["unlock", {}])
            await ask(planner, session, ["todos_get_all", {}])
            print(session.to_dict())
        asyncio.run(main())
        """,
        reruns=["unlock"],
    )
    names = ["add", "add", "broken", "inner", "once", "once", "step", "todos_add", "todos_get_all", "unlock"]
    assert sorted(tool_names(run)) == names


def test_approvals_and_hand_offs_are_steps(project):
    pytest.importorskip("agent_framework_orchestrations")
    run = served(
        project,
        PRELUDE,
        """
        from agent_framework.orchestrations import HandoffBuilder

        @tool(approval_mode="always_require")
        def pay(amount: int): ran("pay"); return random.random()

        async def main():
            payer = agent("payer", tools=[pay])
            for approved in True, False:
                session = payer.create_session()
                [request] = (await ask(payer, session, ["pay", {"amount": 1}])).user_input_requests
                answer = Message("user", [request.to_function_approval_response(approved)])
                async for update in payer.run(answer, session=session, stream=True):
                    print(update.to_dict())
            members = [agent(name, require_per_service_call_history_persistence=True) for name in "ab"]
            builder = HandoffBuilder(participants=members).with_start_agent(members[0])
            workflow = builder.add_handoff(members[0], members[1:]).build()
            print([event.type for event in await workflow.run('[["handoff_to_b", {}]]')])
        asyncio.run(main())
        """,
        gaps=1,  # b is given the same script, so it asks for a hand-off that it does not have
    )
    assert tool_names(run) == ["pay", "handoff_to_b"]
    assert [step["name"] for step in steps_of(run, "approval")] == ["pay", "pay"]
