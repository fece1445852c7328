"""Each request makes a model call, and runs the tool that it asks for."""

import json

from fastapi import FastAPI
from openai import AsyncOpenAI

app, client = FastAPI(), AsyncOpenAI()
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": {"type": "object"}}}]


async def find_order(order):
    return {"order": order, "status": "shipped"}


@app.get("/ask")
async def ask(question: str):
    reply = await client.chat.completions.create(
        model="gpt-4o-mini", messages=[{"role": "user", "content": question}], tools=TOOLS
    )
    return await find_order(**json.loads(reply.choices[0].message.tool_calls[0].function.arguments))
