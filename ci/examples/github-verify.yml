# Gates each pull request on the bundles in tests/runs. It needs no secret.
# When it shows a change that is right, run `agent-replay verify tests/runs --accept -- python agent.py`
# on your machine, and commit the bundles.
name: Verify the agent
on: pull_request
permissions:
  contents: read
jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # the recorded commit proves that the old code fails
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - uses: OWNER/otel-agent-replay@main
        with:
          command: python agent.py
          verify: tests/runs
