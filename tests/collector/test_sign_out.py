"""When a sign-in ends, no tab and no entry of the history shows anything of it."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from support.project import Project
from support.traces import chat, said
from support.world import World

from otel_agent_replay.admin import tokens
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes.intake import store_spans

PRIVATE = "quokka"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    world = World()
    project = Project(tmp_path_factory.mktemp("sign-out"), world)
    with Store(str(project.home), create=True) as store:
        store_spans(store, [chat(0, 1, [said("user", f"My {PRIVATE} is ill")], said("assistant", "Oh"))])
    tokens.create(str(project.home), "admin")
    with project.collector() as collector:
        yield SimpleNamespace(url=collector.url, home=str(project.home))
    world.close()


@pytest.fixture
def reader(site, visit):
    """A tab that has followed a link to a run, and signed in."""
    token, secret = tokens.create(site.home, "read")
    page = visit(f"{site.url}/runs/last")
    page.token, page.secret = token, secret
    sign_in(page)
    expect(page.locator("body")).to_contain_text(PRIVATE)
    yield page
    page.complaints[:] = [each for each in page.complaints if not re.search("status of 401", each)]


def sign_in(page):
    page.get_by_label("Token").fill(page.secret)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def expect_cleared(page):
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    kept = page.evaluate("JSON.stringify([localStorage, sessionStorage, history.state, document.title])")
    assert not re.search(f"{PRIVATE}|rpl_|proof", page.content() + page.url + kept)


def test_signing_out_clears_every_tab_and_the_history(site, reader):
    with reader.expect_response(re.compile("/api/v1/sql")) as answered:
        reader.get_by_role("link", name="SQL").click()
        reader.get_by_label("SQL").fill(f"select * from messages -- {PRIVATE}")
        reader.get_by_role("button", name="Run", exact=True).click()
    expect(reader.get_by_role("table")).to_contain_text(PRIVATE)
    assert answered.value.headers["cache-control"] == "no-store"
    reader.get_by_role("link", name="Overview").click()
    other = reader.context.new_page()
    other.goto(f"{site.url}/runs?grep={PRIVATE}")  # an entry that belongs to an earlier document
    expect(other.get_by_role("table")).to_be_visible()
    assert other.goto(f"{site.url}/runs/last").headers["cache-control"] == "no-store"
    expect(other.locator("body")).to_contain_text(PRIVATE)

    reader.get_by_role("button", name="Sign out").click()
    for page in reader, other:
        expect_cleared(page)
    assert set(reader.evaluate("navigation.entries().map((entry) => entry.url)")) == {f"{site.url}/"}
    reader.go_back()
    expect_cleared(reader)
    sign_in(reader)  # as the next person would
    other.evaluate("void navigation.traverseTo(navigation.entries()[0].key)")
    expect(other.get_by_role("button", name="Sign out")).to_be_visible()
    assert other.url == f"{site.url}/" and other.locator("input[name=grep]").count() == 0


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_an_idle_page_is_cleared_when_its_sign_in_ends(site, reader, ending):
    reader.clock.install()
    reader.reload()
    expect(reader.locator("body")).to_contain_text(PRIVATE)
    if ending == "revoked":
        tokens.revoke(site.home, reader.token.name)
    reader.clock.fast_forward("00:06" if ending == "revoked" else "12:00:06")
    expect_cleared(reader)
