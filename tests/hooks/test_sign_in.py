"""Agents on Bedrock, Vertex and Azure replay with no credentials, and go on live with today's."""

import hashlib
import json
import shutil
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

SECRET, TOKEN = "plainsecretofthesignin", "plaintokenofthesignin"  # no rule of redaction would find these
LATER = datetime.now(UTC) + timedelta(hours=6)
KEYS = {"AccessKeyId": "issued", "SecretAccessKey": SECRET, "Expiration": f"{LATER:%Y-%m-%dT%H:%M:%SZ}"}
USAGE = {"input_tokens": 1, "output_tokens": 1}
ANSWERS = {
    "/converse": {"output": {"message": {"role": "assistant", "content": [{"text": "Hello"}]}}},
    "/invoke": {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": "Hello"}],
        "usage": USAGE,
    },
    ":generateContent": {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hello"}]}}]},
    "/chat/completions": {"choices": [{"index": 0, "message": {"role": "assistant", "content": "Hello"}}]},
    "/api/token": "session",
    "/security-credentials/": "role",
    "/security-credentials/role": KEYS | {"Token": TOKEN, "Code": "Success"},
    "/federation/credentials": {
        "roleCredentials": {
            "accessKeyId": "issued",
            "secretAccessKey": SECRET,
            "sessionToken": TOKEN,
            "expiration": int(LATER.timestamp() * 1000),
        }
    },
    "/token": {
        "access_token": TOKEN,
        "expires_in": 3600,
        "expires_on": int(LATER.timestamp()),
        "resource": "r",
        "token_type": "Bearer",
    },
    "/project-id": "shop",
    "/service-accounts/default/": {"email": "agent@shop.example", "scopes": []},
}
ANSWERS[":rawPredict"] = ANSWERS["/invoke"]
COMMAND = """
    import os, sys, urllib.request
    keys = urllib.request.urlopen(os.environ["CLOUD"] + "/security-credentials/role").read().decode()
    print('{"Version": 1,', keys[1:]) if sys.argv[0].endswith("sign-in") else sys.exit(1)
"""


class Cloud(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers.get("content-length", 0))), self.path.partition("?")[0]
        self.server.requests.append((self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        status, answer = 200, next((value for end, value in ANSWERS.items() if path.endswith(end)), "")
        if b"forbidden" in body:
            status, answer = 403, "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
        elif body.startswith(b"Action="):
            action = body.decode().partition("&")[0].removeprefix("Action=")
            keys = "".join(f"<{k}>{v}</{k}>" for k, v in (KEYS | {"SessionToken": TOKEN}).items())
            answer = f"<R><{action}Result><Credentials>{keys}</Credentials></{action}Result></R>"
        content = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("content-type", "text/plain" if isinstance(answer, str) else "application/json")
        self.send_header("metadata-flavor", "Google")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST


@pytest.fixture
def cloud(project, tmp_path):
    """Every service, the metadata services included. As the HTTPS proxy, it keeps each SDK on loopback."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Cloud)
    host = f"127.0.0.1:{server.server_port}"
    server.requests, server.url = [], f"http://{host}"
    urls = "CLOUD HTTPS_PROXY AWS_ENDPOINT_URL AWS_EC2_METADATA_SERVICE_ENDPOINT AZURE_POD_IDENTITY_AUTHORITY_HOST"
    project.env |= dict.fromkeys(urls.split(), server.url) | {"NO_PROXY": "127.0.0.1", "NO_GCE_CHECK": "true"}
    project.env |= {"GCE_METADATA_HOST": host, "GCE_METADATA_IP": host}
    del project.env["GOOGLE_GEMINI_BASE_URL"]
    # The SDKs ask these commands too, and the machine's own would look for the real metadata services.
    for command in "gcloud", "az", "azd", "pwsh", "sign-in":
        project.write(tmp_path / "commands" / command, f"#!{sys.executable}\n", COMMAND)
        (tmp_path / "commands" / command).chmod(0o755)
    project.env |= {"PATH": f"{tmp_path}/commands:{project.env['PATH']}", "GCE_METADATA_ROOT": host}
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def replays_without_credentials(project, cloud, run, steps):
    assert [step["kind"] for step in run["steps"]] == ["model"] * steps and not run["gaps"]
    project.offline("export", "last", "--format", "otlp", "-o", project.home.parent / "run.json")
    assert "ofthesignin" not in project.read(project.home.parent / "run.json")
    cloud.requests.clear()
    project.reproduces(run)
    assert not cloud.requests


BEDROCK = """
    import os, anthropic, boto3, botocore.exceptions
    question = [{"role": "user", "content": [{"text": "Hi"}]}]
    for profile in "keys", "command", "web", "sso", "machine", "refused", "missing", "role":
        try:
            client = boto3.Session(profile_name=profile).client("bedrock-runtime")
            print(client.meta.region_name, client.converse(modelId="us.nova:0", messages=question)["output"])
        except botocore.exceptions.ClientError as error:
            print(error, error.response["Error"]["Code"])
        except botocore.exceptions.ProfileNotFound as error:
            print(error)
    client = anthropic.AnthropicBedrock(aws_profile="role", base_url=os.environ["CLOUD"])
    print(client.messages.create(model="claude:0", max_tokens=9, messages=[{"role": "user", "content": "Hi"}]).content)
"""


def test_bedrock(project, cloud, tmp_path):
    role, start = "role_arn = arn:aws:iam::123456789012:role/", "https://sso.example/start"
    profiles = {
        "keys": f"aws_access_key_id = own\naws_secret_access_key = {SECRET}",
        "web": f"{role}agent\nweb_identity_token_file = {tmp_path}/.aws/identity",
        "sso": f"sso_start_url = {start}\nsso_region = eu-west-1\nsso_account_id = 1\nsso_role_name = agent",
        "machine": "",
        "command": "credential_process = sign-in",
        "refused": f"{role}forbidden\nsource_profile = keys",
        "role": f"{role}agent\nsource_profile = keys",
    }
    project.write(
        tmp_path / ".aws/config", *(f"[profile {k}]\nregion = eu-west-3\n{v}\n" for k, v in profiles.items())
    )
    project.write(tmp_path / ".aws/identity", TOKEN)
    cached = json.dumps({"accessToken": TOKEN, "expiresAt": KEYS["Expiration"]})
    project.write(tmp_path / f".aws/sso/cache/{hashlib.sha1(start.encode()).hexdigest()}.json", cached)
    project.write("agent.py", BEDROCK)
    run = project.record(
        "agent.py", env={"AWS_EC2_METADATA_DISABLED": "false"}
    )  # it is at the mock's address
    assert run["stdout"].count("Hello") == 7 and "AccessDenied" in run["stdout"]
    shutil.rmtree(tmp_path / ".aws")
    replays_without_credentials(project, cloud, run, 7)

    fork = "fork", run["id"], "--at", 6, "--system", "Be brief."
    assert "needs a sign-in to AWS" in project.refuses(*fork)
    project.cli(*fork, env={"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{cloud.url}/security-credentials/role"})
    _, *calls = cloud.requests
    assert len(calls) == 2
    for path, headers, body in calls:
        names = headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
        request = AWSRequest("POST", cloud.url + path, {name: headers[name] for name in names}, body)
        request.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(Credentials("issued", SECRET, TOKEN), "bedrock", "eu-west-3")
        signature = signer.signature(
            signer.string_to_sign(request, signer.canonical_request(request)), request
        )
        assert headers["authorization"].endswith(signature) and headers["x-amz-security-token"] == TOKEN
        assert b"Be brief." in body


VERTEX = """
    import os, anthropic, google.auth
    from google import genai
    from google.oauth2 import service_account

    def ask(**options):
        client = anthropic.AnthropicVertex(region="us-east5", base_url=os.environ["CLOUD"], **options)
        print(client.messages.create(model="claude", max_tokens=9, messages=[{"role": "user", "content": "Hi"}]).content)

    own = service_account.Credentials.from_service_account_file("keys/account.json", scopes=["all"])
    ask(credentials=own, project_id=own.project_id)
    ask(credentials=google.auth.load_credentials_from_file("keys/user.json")[0].with_token_uri(os.environ["CLOUD"] + "/token"), project_id="shop")
    ask(project_id=google.auth.default()[1])
    client = genai.Client(vertexai=True, project="shop", location="us-east5", http_options={"base_url": os.environ["CLOUD"]})
    print(client.models.generate_content(model="gemini-2.5-flash", contents="Hi").text)
"""


@pytest.mark.thorough
def test_vertex(project, cloud, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "shop", "client_email": "agent@shop.example"}
    account |= {"private_key": key.decode(), "token_uri": f"{cloud.url}/token"}
    user = {"type": "authorized_user", "client_id": "id", "client_secret": SECRET, "refresh_token": TOKEN}
    project.write("keys/account.json", json.dumps(account))
    project.write("keys/user.json", json.dumps(user))
    project.write("agent.py", VERTEX)
    run = project.record("agent.py", env={"NO_GCE_CHECK": "false"})  # it is at the mock's address
    shutil.move(project.dir / "keys", tmp_path)
    replays_without_credentials(project, cloud, run, 4)

    fork = "fork", run["id"], "--at", 3, "--system", "Be brief."
    assert "needs a sign-in to Google Cloud" in project.refuses(*fork)
    project.cli(*fork, env={"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "keys/account.json")})
    sent = [headers["authorization"] for _, headers, body in cloud.requests if b"Be brief." in body]
    assert sent == [f"Bearer {TOKEN}"] * 2


@pytest.mark.thorough
def test_azure(project, cloud):
    project.write(
        "agent.py",
        """
        import os, openai
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider
        tokens = get_bearer_token_provider(DefaultAzureCredential(), "https://cognitiveservices.azure.com/.default")
        client = openai.AzureOpenAI(azure_endpoint=os.environ["CLOUD"], api_version="1", azure_ad_token_provider=tokens)
        print(client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}]).choices)
        """,
    )
    del project.env["OPENAI_BASE_URL"]
    run = project.record("agent.py")
    replays_without_credentials(project, cloud, run, 1)
    project.cli("fork", run["id"], "--at", 1, "--system", "Be brief.")
    assert cloud.requests[-1][1]["authorization"] == f"Bearer {TOKEN}"


NODE_AGENT = """
    import { BedrockRuntimeClient, ConverseCommand } from "@aws-sdk/client-bedrock-runtime";
    import { NodeHttpHandler } from "@smithy/node-http-handler";
    import { GoogleAuth } from "google-auth-library";

    const bedrock = new BedrockRuntimeClient({ region: "eu-west-3", requestHandler: new NodeHttpHandler() });
    const messages = [{ role: "user", content: [{ text: "Hi" }] }];
    console.log((await bedrock.send(new ConverseCommand({ modelId: "us.nova:0", messages }))).output);

    const auth = new GoogleAuth({ scopes: "all" });
    const model = `projects/${await auth.getProjectId()}/locations/us-east5/publishers/google/models/gemini`;
    const reply = await fetch(`${process.env.CLOUD}/v1/${model}:generateContent`, {
      method: "POST",
      headers: await auth.getRequestHeaders(),
      body: JSON.stringify({ contents: [{ role: "user", parts: [{ text: "Hi" }] }] }),
    });
    console.log(await reply.text());
"""


@pytest.mark.thorough
def test_bedrock_and_vertex_in_node(project, cloud, tmp_path):
    packages = Path(__file__).parents[2] / "js/node_modules"
    if not all(
        (packages / name).exists() for name in ("@aws-sdk/client-bedrock-runtime", "google-auth-library")
    ):
        pytest.skip("needs @aws-sdk/client-bedrock-runtime and google-auth-library in js/node_modules")
    (tmp_path / "node_modules").symlink_to(packages)
    role = "role_arn = arn:aws:iam::123456789012:role/agent\nsource_profile = keys"
    config = f"[default]\n{role}\n[profile keys]\naws_access_key_id = own\naws_secret_access_key = {SECRET}\n"
    project.write(tmp_path / "aws", config)
    project.write("agent.mjs", NODE_AGENT)
    project.env |= {
        "METADATA_SERVER_DETECTION": "none",
        "AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED": "true",
    }
    signed_in = {"AWS_CONFIG_FILE": str(tmp_path / "aws"), "METADATA_SERVER_DETECTION": "assume-present"}
    run = project.record("--", "node", "agent.mjs", env=signed_in)
    replays_without_credentials(project, cloud, run, 2)

    fork = "fork", run["id"], "--at", 1, "--system", "Be brief."
    assert "needs a sign-in to AWS" in project.refuses(*fork)
    project.cli(*fork, env=signed_in)
    aws, google = (headers for _, headers, body in cloud.requests if b"Be brief." in body)
    assert aws["x-amz-security-token"] == TOKEN and google["authorization"] == f"Bearer {TOKEN}"


@pytest.mark.thorough
def test_a_job_replays_with_a_client_made_earlier_and_an_allowed_tool_signs_in(project, cloud, tmp_path):
    project.write(tmp_path / ".aws/config", "[default]\nregion = eu-west-3\ncredential_process = sign-in\n")
    project.write(
        "agent.py",
        """
        import boto3
        from otel_agent_replay import capture, tool
        client = boto3.client("bedrock-runtime")

        @tool
        def usage():
            return client.list_async_invokes()["ResponseMetadata"]["HTTPStatusCode"]

        @capture
        def job():
            print(client.converse(modelId="nova", messages=[{"role": "user", "content": [{"text": "Hi"}]}])["output"])
            print(usage())

        job()
        """,
    )
    project.env["AWS_REGION"] = project.env["AWS_DEFAULT_REGION"] = "eu-west-3"
    printed = project.shell("python", "agent.py").stdout
    run = project.json("ls")[0]["id"]
    project.cli("fork", run, "--at", 1, "--system", "Be brief.", "--allow-tool", "usage")
    assert "Credential=issued/" in cloud.requests[-1][1]["authorization"]
    shutil.rmtree(tmp_path / ".aws")
    cloud.requests.clear()
    assert project.offline("replay", run).stdout == printed and not cloud.requests
