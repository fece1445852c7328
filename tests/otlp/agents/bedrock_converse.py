"""A hand-written tool loop on Bedrock's Converse API."""

import boto3
from support import QUESTION, SYSTEM, TOOLS, options, run_tool, schema

SPECS = [
    {"toolSpec": {"name": t.__name__, "description": t.__doc__, "inputSchema": {"json": schema(t)}}}
    for t in TOOLS
]


def ask(client, **request):
    return client.converse(**request)


def main():
    credentials = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused"}
    client = boto3.client("bedrock-runtime", region_name="us-east-1", **credentials)
    messages = [{"role": "user", "content": [{"text": QUESTION}]}]
    while True:
        answer = ask(
            client,
            modelId=options.model,
            system=[{"text": SYSTEM}],
            messages=messages,
            toolConfig={"tools": SPECS},
            inferenceConfig={"temperature": 0.2},
        )["output"]["message"]
        calls = [block["toolUse"] for block in answer["content"] if "toolUse" in block]
        if not calls:
            return answer["content"][0]["text"]
        results = [
            {"toolUseId": call["toolUseId"], "content": [{"text": run_tool(call["name"], call["input"])[0]}]}
            for call in calls
        ]
        messages += [answer, {"role": "user", "content": [{"toolResult": each} for each in results]}]


if __name__ == "__main__":
    print(main())
