"""Signs in to a cloud with today's credentials, for a live call that the agent made with stand-ins.

The cloud's own library does it, in the agent's Python or Node, since this tool's environment may lack it.
"""

import json
import os
import re
import subprocess
import threading
import time
from typing import Any
from urllib.parse import unquote

from ..errors import AgentReplayError
from ..hooks.sign_in import STAND_IN, Cloud
from ..installation import agent_python
from ..providers.live import aws_signature
from ..redact import has_placeholder
from .launch import STAND_IN_KEY
from .runtimes import NODE
from .spec import AttemptSpec

_STAND_IN = re.compile(rf"{STAND_IN}\.(?P<cloud>{'|'.join(Cloud)})\.(?P<detail>\S*)")
_SIGN_IN_SECONDS = 120
_REUSE_SECONDS = 240  # each library renews what has less than five minutes left

# Each program is given the stand-in's `detail`, and leaves what it got in `result`.
_PROGRAMS = {
    Cloud.AWS: """
import botocore.session
session = botocore.session.get_session()
if detail in session.available_profiles:
    session.set_config_variable("profile", detail)
found = session.get_credentials() or sys.exit("no credentials were found")
result = found.get_frozen_credentials()[:3]
""",
    Cloud.GOOGLE: """
import google.auth, google.auth.transport.requests
if os.path.isfile(detail):
    os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = detail
found, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
found.refresh(google.auth.transport.requests.Request())
result = found.token, found.quota_project_id
""",
    Cloud.AZURE: """
import azure.identity
result = azure.identity.DefaultAzureCredential().get_token(*detail.split()).token, None
""",
}
_NODE_PROGRAMS = {
    Cloud.AWS: """
const { defaultProvider } = require("@aws-sdk/credential-provider-node");
const found = await defaultProvider(detail ? { profile: detail } : {})().catch(() => defaultProvider()());
const result = [found.accessKeyId, found.secretAccessKey, found.sessionToken ?? null];
""",
    Cloud.GOOGLE: """
const { GoogleAuth } = require("google-auth-library");
const keyFilename = require("node:fs").existsSync(detail) ? detail : undefined;
const scopes = "https://www.googleapis.com/auth/cloud-platform";
const found = await new GoogleAuth({ keyFilename, scopes }).getClient();
const result = [(await found.getAccessToken()).token, found.quotaProjectId ?? null];
""",
}
_ADVICE = {
    Cloud.AWS: ("AWS", "Run `aws sso login`, or set AWS_PROFILE or AWS_ACCESS_KEY_ID."),
    Cloud.GOOGLE: (
        "Google Cloud",
        "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
    ),
    Cloud.AZURE: ("Azure", "Run `az login`, or set AZURE_CLIENT_ID and the variables that go with it."),
}


class LiveSignIn:
    """Puts today's credentials on the live calls of one sample."""

    def __init__(self, spec: AttemptSpec) -> None:
        self._spec, self._lock = spec, threading.Lock()
        self._results: dict[tuple[Cloud, str], tuple[float, list[Any]]] = {}  # each with when it was got

    def signed(self, url: str, headers: dict[str, str], body: bytes, *, is_changed: bool) -> dict[str, str]:
        """Return the headers to send. `is_changed` says that the agent sent another URL or body."""
        credentials = f"{headers.get('authorization', '')} {headers.get('x-amz-security-token', '')}"
        found = _STAND_IN.search(credentials)
        detail = unquote(found["detail"]) if found else ""
        if aws_signature.is_signed(headers):
            if not (found or is_changed or has_placeholder(credentials) or STAND_IN_KEY in credentials):
                return headers  # the agent has signed it with keys of its own
            return aws_signature.signed(
                url, headers, body, aws_signature.AwsKeys(*self._result(Cloud.AWS, detail))
            )
        if found is None or found["cloud"] == Cloud.AWS:
            return headers
        token, quota_project = self._result(Cloud(found["cloud"]), detail)
        # The project that pays goes with the credentials.
        headers = {name: value for name, value in headers.items() if name != "x-goog-user-project"}
        if quota_project:
            headers["x-goog-user-project"] = quota_project
        return {name: value.replace(found[0], token) for name, value in headers.items()}

    def _result(self, cloud: Cloud, detail: str) -> list[Any]:
        with self._lock:
            known = self._results.get((cloud, detail))
            if known is None or time.monotonic() - known[0] > _REUSE_SECONDS:
                known = self._results[cloud, detail] = time.monotonic(), self._sign_in(cloud, detail)
            return known[1]

    def _sign_in(self, cloud: Cloud, detail: str) -> list[Any]:
        try:
            ended = subprocess.run(
                [*self._command(cloud), detail],
                cwd=self._spec.folder,
                env=self._spec.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_SIGN_IN_SECONDS,
                check=False,
            )
            if ended.returncode == 0:
                return list(json.loads(ended.stdout.splitlines()[-1]))
            problem = ended.stderr.strip().rpartition("\n")[2][:300].rstrip(".")
        except subprocess.TimeoutExpired:
            problem = f"no answer within {_SIGN_IN_SECONDS} seconds"
        name, advice = _ADVICE[cloud]
        raise AgentReplayError(f"A live call needs a sign-in to {name}, which failed ({problem}). {advice}")

    def _command(self, cloud: Cloud) -> list[str]:
        """Return the command that signs in and prints the result as its last line."""
        if cloud in _NODE_PROGRAMS and self._spec.target.interpreters[0].name == NODE:
            body = f"{_NODE_PROGRAMS[cloud]}console.log(JSON.stringify(result));"
            on_error = "(error) => { console.error(error.message.split('\\n')[0]); process.exit(1); }"
            return [NODE, "-e", f"(async (detail) => {{{body}}})(process.argv[1]).catch({on_error})", "--"]
        start, end = "import json, os, sys; detail = sys.argv[1]", "print('\\n' + json.dumps(result))"
        return [self._python(), "-P", "-c", start + _PROGRAMS[cloud] + end]

    def _python(self) -> str:
        """Return the Python that the attempt runs the agent in, as far as its command tells."""
        program = os.path.join(self._spec.folder, self._spec.commands[0][0])
        beside = (
            program
            if os.path.basename(program).startswith("python")
            else f"{os.path.dirname(program)}/python"
        )
        return beside if os.path.isfile(beside) else agent_python()
