"""Trees save the scheduler requests, but none that a verdict or a cancellation needs."""

import pytest

from airflow_provider_batch._site import poller
from airflow_provider_batch._tree import driver, submission
from tests.cluster.tree.test_trees import child, spawning
from tests.testbed.backend import on
from tests.testbed.trees import Tree, tree

FOR_EVER = 3600


@pytest.fixture(autouse=True)
def no_routine_query(monkeypatch):
    monkeypatch.setattr(poller, "saving_pause", lambda _: FOR_EVER)


@on("slurm")
def test_tree_that_goes_well_needs_one_submission_a_level_and_one_query(backend, monkeypatch):
    monkeypatch.setattr(driver, "saving_pause", lambda _: FOR_EVER)
    monkeypatch.setattr(submission, "_SECONDS_PER_JOB_IN_FLIGHT", FOR_EVER)
    gate = backend.gate()
    first, second = f"{spawning(child('true'))}; touch {gate.opened}", f"{gate.command}; {spawning(child('true'))}"
    before = backend.site.slurm_rpcs()
    assert Tree(backend.conn_id, tree(spawning(child(first), child(second)))).drive().state.is_done
    made = {name: count - before.get(name, 0) for name, count in backend.site.slurm_rpcs().items()}
    assert (made["REQUEST_SUBMIT_BATCH_JOB"], made.get("REQUEST_JOB_USER_INFO", 0)) == (3, 1)


@on("local")
def test_failed_job_brings_its_query_forward(backend):
    assert "exit code 3" in Tree(backend.conn_id, tree("exit 3")).drive().state.nodes[0].failure.message


@on("local")
def test_stopped_tree_cancels_a_job_that_no_query_has_shown_yet(backend):
    root = spawning(child(backend.gate().command), child(spawning(*[child("true")] * 5)))
    subject = Tree(backend.conn_id, tree(root, max_nodes=5))
    assert subject.drive().state.closed
    assert subject.with_journal(lambda journal: journal.site.scheduler.find("afb1:")) == []
