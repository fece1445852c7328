"""What calls cost."""

import json
from datetime import UTC, datetime

import pytest

from otel_agent_replay import AgentReplayError
from otel_agent_replay.ingest.prices import price_run
from otel_agent_replay.model.run import Run, Step

pytestmark = pytest.mark.usefixtures("home")

THEN = datetime(2025, 11, 1, tzinfo=UTC)
MILLION = {"input_tokens": 1_000_000, "output_tokens": 1_000_000}
CACHING = {"input_tokens": 100_000, "cached_tokens": 60_000, "cache_write_tokens": 30_000, "output_tokens": 0}


def call(model, **fields):
    return Step(1, "model", model, "0" * 16, THEN, **fields)


def cost(*steps):
    run = Run("0" * 32, "rpl_0", "agent", "recorder", THEN, "ok", "exact", steps=list(steps))
    price_run(run)
    return run.cost_usd


@pytest.mark.parametrize(
    "step",
    [
        call("gpt-4o-mini", provider="openai", **MILLION),
        call("gpt-4o-mini", provider="some-gateway", **MILLION),
        call("openai/gpt-4o-mini", provider="openai", **MILLION),
        call("my-deployment", response_model="gpt-4o-mini-2024-07-18", **MILLION),
    ],
)
def test_a_listed_model_is_found_behind_gateways_and_deployments(step):
    assert cost(step) == pytest.approx(0.15 + 0.60)


def test_cache_reads_and_writes_have_their_own_prices():
    step = call("claude-sonnet-4-5", provider="anthropic", **CACHING)
    assert cost(step) == pytest.approx(0.01 * 3 + 0.06 * 0.30 + 0.03 * 3.75)


def test_an_unknown_cost_is_never_zero():
    known = call("gpt-4o-mini", **MILLION)
    assert cost() is None
    assert cost(known, call("homemade", **MILLION)) is None and known.cost_usd
    assert cost(known, call("homemade")) == known.cost_usd
    assert cost(call("gpt-4o-mini", input_tokens=1, cached_tokens=2)) is None
    assert cost(call("gpt-4o-mini", input_tokens=10**400)) is None


def test_the_users_prices_come_first(monkeypatch, tmp_path):
    own = json.dumps(
        {"GPT-4o-mini": {"input": 10, "output": 1, "cached": 1}, "free": {"input": 0, "output": 0}}
    )
    (tmp_path / "prices.json").write_text(own, "utf-16")
    for setting in own, "prices.json":
        monkeypatch.setenv("AGENT_REPLAY_PRICES", setting)
        assert cost(call("gpt-4o-mini", **CACHING)) == pytest.approx(0.04 * 10 + 0.06 * 1)
        assert cost(call("free", **MILLION)) == 0


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("missing.json", "cannot be read"),
        ("{nope", "not valid JSON"),
        ("[]", "not a JSON object"),
        ('{"m": 1}', "no object of prices for 'm'"),
        ('{"m": {"input": 1}}', "no output price"),
        ('{"m": {"input": 1, "output": -1}}', "output price of 'm'"),
        ('{"m": {"input": "1", "output": 1}}', "input price of 'm'"),
        ('{"m": {"input": NaN, "output": 1}}', "input price of 'm'"),
        ('{"m": {"input": 1, "output": 1, "cache": 1}}', "unknown price, 'cache'"),
    ],
)
def test_a_mistake_in_the_prices_is_named(monkeypatch, setting, cause):
    monkeypatch.setenv("AGENT_REPLAY_PRICES", setting)
    with pytest.raises(AgentReplayError, match=f"AGENT_REPLAY_PRICES.*{cause}"):
        cost()


def test_rebuilding_applies_new_prices(record, store, cli, monkeypatch):
    record().chat("a", "b", model="homemade").end()
    assert store.runs()[0]["cost_usd"] is None
    monkeypatch.setenv("AGENT_REPLAY_PRICES", '{"homemade": {"input": 1000, "output": 0}}')
    cli("compact", "--rebuild")
    assert store.runs()[0]["cost_usd"] == 0.1
