"""A hand-written tool loop on Google's GenAI SDK."""

from google.genai import Client, types
from support import QUESTION, SYSTEM, TOOLS, options, run_tool, schema

DECLARATIONS = [
    types.FunctionDeclaration(name=t.__name__, description=t.__doc__, parameters_json_schema=schema(t))
    for t in TOOLS
]
CONFIG = types.GenerateContentConfig(
    system_instruction=SYSTEM, temperature=0.2, tools=[types.Tool(function_declarations=DECLARATIONS)]
)


def ask(client, **request):
    return client.models.generate_content(**request)


def main():
    client = Client(api_key="unused")
    contents = [types.UserContent(QUESTION)]
    while True:
        reply = ask(client, model=options.model, contents=contents, config=CONFIG)
        if not reply.function_calls:
            return reply.text
        results = [
            types.FunctionResponse(
                id=call.id, name=call.name, response={"output": run_tool(call.name, call.args)[0]}
            )
            for call in reply.function_calls
        ]
        contents.append(reply.candidates[0].content)
        contents.append(types.UserContent([types.Part(function_response=each) for each in results]))


if __name__ == "__main__":
    print(main())
