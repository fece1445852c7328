"""A sender's wrong clock does not keep a run from expiring."""

import time

from support.traces import SECOND, START, chat, said

from otel_agent_replay.admin.retention.erasure import prune_expired
from otel_agent_replay.store.maintenance import store_rebuild
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes.intake import store_spans

DAY = 86_400


def test_a_run_that_is_dated_in_the_future_expires_by_its_arrival(home, monkeypatch):
    clock, now = time.time_ns, time.time() - START / SECOND
    later = now + 3650 * DAY
    with Store(str(home), create=True) as store:
        periods = (later, later + 1), (now, later)
        store_spans(store, [chat(*each, [said("user", "Hi")], said("assistant", "Oh")) for each in periods])
    for days, erased in (29, 0), (31, 2):
        monkeypatch.setattr(time, "time_ns", lambda days=days: clock() + days * DAY * SECOND)
        store_rebuild.rebuild(str(home))  # which makes no run younger
        assert len(prune_expired(str(home), "30d").runs) == erased
