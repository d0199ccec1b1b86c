"""Jobs stay in the queue that they were submitted to."""

import shutil
from dataclasses import replace

import pytest

from airflow_provider_batch._model.resources import Resources
from tests.unit.local.backend import Backend, until


@pytest.fixture
def edited(tmp_path):
    backend = Backend(tmp_path / "new", slots=2)
    yield backend
    backend.stop()


def marked(backend, handle):
    return replace(handle, marker=f"{backend.work_dir}/marker-0a")


@pytest.mark.parametrize(
    ("field", "path"),
    [
        ("marker", "marker-0a"),
        ("directory", "jobs/dag/run/task/1-0a"),
        ("directory", "jobs/trees/0a/jobs/1-0a"),
        ("directory", "trees/0a/jobs/0b"),
    ],
)
@pytest.mark.parametrize("name", ["old", "jobs"])
def test_queue_is_found_from_the_handle(tmp_path, edited, name, field, path):
    old = Backend(tmp_path / name)
    handle = replace(old.held("true"), **{field: f"{old.work_dir}/{path}"})
    assert edited.states(handle) == ["held"]
    assert not edited.work_dir.exists()


def test_every_action_reaches_a_job_of_the_old_work_dir(backend, edited, gate):
    handle = marked(backend, backend.held(gate.wait))
    assert edited.hold([handle], "wait")[0].ok
    assert edited.edit([handle], Resources(memory=500))[0].ok
    assert edited.release([handle])[0].ok
    (status,) = backend.statuses(handle)
    assert (status.state, status.requested.memory) == ("running", 500)
    assert edited.cancel([handle], "done")[0].ok
    until(lambda: backend.states(handle) == ["cancelled"])
    assert edited.history([handle])[0][handle.job_id].state == "cancelled"


def test_jobs_with_one_id_in_two_queues_are_answered_in_order(backend, edited):
    old, new = marked(backend, backend.held("true")), marked(edited, edited.held("true"))
    assert old.job_id == new.job_id
    edited.cancel([old], "done")
    assert edited.states(new, old, new) == ["held", "cancelled", "held"]


def test_queue_that_moved_with_its_work_dir_is_still_found(backend, edited):
    handle = marked(backend, backend.held("true"))
    backend.work_dir.rename(edited.work_dir)
    assert edited.states(handle) == ["held"]


def test_no_queue_is_made_in_a_directory_that_is_gone(backend, edited):
    handle = marked(backend, backend.held("true"))
    shutil.rmtree(backend.work_dir)
    for each in (backend, edited):
        assert each.states(handle) == []
        assert [result.ok for result in (*each.release([handle]), *each.cancel([handle], "done"))] == [False, True]
    assert not backend.work_dir.exists()
