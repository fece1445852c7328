"""A shop's support chat, with nothing added for agent-replay. The third message of a chat fails.

It keeps a rate limit in Redis, and its orders, its turns and LangGraph's checkpoints in Postgres.
"""

import os
from contextlib import asynccontextmanager
from datetime import datetime

from fastapi import FastAPI, HTTPException
from langchain.agents import create_agent
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel
from redis.asyncio import Redis

MESSAGES_PER_MINUTE = 20
TURNS_BEFORE_A_PERSON = 3

pool = AsyncConnectionPool(
    os.environ["DATABASE_URL"], kwargs={"autocommit": True, "row_factory": dict_row}, open=False
)
redis = Redis.from_url(os.environ["REDIS_URL"])


async def rows(statement: str, *parameters: object) -> list[dict]:
    async with pool.connection() as connection:
        return await (await connection.execute(statement, parameters)).fetchall()


async def order_status(order: str) -> str:
    """Say where an order is."""
    found = await rows("SELECT status, due FROM orders WHERE id = %s", order)
    return f"{found[0]['status']}, due {found[0]['due']}" if found else "no such order"


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with pool, redis:
        app.state.agent = create_agent(
            "openai:gpt-4o-mini",
            tools=[order_status],
            system_prompt="You help a shop's customers. Be brief.",
            checkpointer=AsyncPostgresSaver(pool),
        )
        yield


app = FastAPI(lifespan=lifespan)


class Question(BaseModel):
    text: str


@app.post("/chats/{chat}")
async def answer(chat: str, question: Question) -> dict[str, str]:
    async with redis.pipeline() as limit:
        sent, _ = await limit.incr(f"rate:{chat}").expire(f"rate:{chat}", 60, nx=True).execute()
    if sent > MESSAGES_PER_MINUTE:
        raise HTTPException(429, "Too many messages. Try again in a minute.")

    state = await app.state.agent.ainvoke(
        {"messages": [("user", question.text)]}, {"configurable": {"thread_id": chat}}
    )
    reply = state["messages"][-1].text

    await rows("INSERT INTO turns (chat, question) VALUES (%s, %s) RETURNING id", chat, question.text)
    turns = await rows("SELECT asked_at FROM turns WHERE chat = %s ORDER BY id", chat)
    if len(turns) >= TURNS_BEFORE_A_PERSON:
        minutes = (datetime.now() - turns[0]["asked_at"]).seconds // 60
        reply += f" We have been at this for {minutes} minutes. Would you like to talk to a person?"
    return {"reply": reply}
