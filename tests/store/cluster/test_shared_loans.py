"""A catalog in Postgres knows who borrowed an answer, too."""

import pytest
from store.test_borrowed_answers import borrow


@pytest.mark.thorough
def test_a_fork_goes_with_the_run_that_lent_it_an_answer(cluster, record, store, cli):
    lender, origin = record().tool("a").end(), record().tool("b").end()
    borrow(record, lender, origin)
    cli("delete", lender.id)
    assert [run["id"] for run in store.runs(all=True)] == [origin.id]
