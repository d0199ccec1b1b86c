import asyncio
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_provider_batch._model.errors import InvalidInput, Outage
from airflow_provider_batch._model.key import Owner, owner_prefix
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.status import Cause, Hold
from airflow_provider_batch._schedulers import connect
from airflow_provider_batch._transport.local import LocalTransport
from tests.unit.local.backend import Backend, until


def alter(backend, statement):
    with closing(sqlite3.connect(backend.queue_directory / "queue.sqlite")) as database:
        database.executescript(statement)


def test_job_is_held_until_released_and_runs_once(backend, tmp_path):
    handle = backend.held("echo ran >> runs", cwd=str(tmp_path))
    (status,) = backend.statuses(handle)
    assert (status.state, status.hold, status.starts) == ("held", Hold.SUBMITTED, 0)
    backend.release([handle, handle])
    (status,) = backend.wait(handle)
    assert not backend.release([handle])[0].ok
    assert (status.state, status.hold, status.starts) == ("succeeded", None, 1)
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_hold_by_a_person_is_told_from_ours(backend):
    handle = backend.held("true")
    assert backend.hold([handle], "wait for the data")[0].ok
    (status,) = backend.statuses(handle)
    assert (status.hold, status.reason) == (Hold.PERSON, "wait for the data")
    assert backend.hold([handle], "again")[0].ok
    assert backend.statuses(handle) == [status]


def test_running_job_cannot_be_held_or_edited(backend, gate):
    handle = backend.start(gate.wait)
    for (result,) in (backend.hold([handle], "why"), backend.edit([handle], Resources(memory=5))):
        assert not result.ok
        assert "running" in result.detail


def test_edit_changes_only_the_given_values_within_the_limits(tmp_path):
    backend = Backend(tmp_path, limits={"memory": "1G"})
    handle = backend.held("true", memory=100, walltime="1h")
    assert backend.edit([handle], Resources(memory=5000))[0].ok
    assert backend.statuses(handle)[0].requested == Resources(cpus=1, memory=1024, walltime=timedelta(hours=1))


def test_argument_beats_default_and_is_clamped_with_a_warning(tmp_path):
    backend = Backend(tmp_path, defaults={"memory": "1G", "walltime": "1h"}, limits={"memory": "2G"})
    assert "above the connection's limit" in backend.rendered("true", memory="3G").warnings[0]
    (status,) = backend.statuses(backend.held("true", memory="3G"))
    assert status.requested == Resources(cpus=1, memory=2048, walltime=timedelta(hours=1))


def test_what_has_no_effect_is_named_in_one_warning(backend):
    rendered = backend.rendered("true", partition="gpu", gpus=1, nodes=1, options={"qos": "long"})
    assert rendered.warnings == ("The local backend ignores gpus, partition, option qos",)
    assert backend.rendered("true", cpus=2, memory="1G").warnings == ()


def test_waiting_jobs_share_the_slots_and_take_no_process(backend, gate):
    handles = [backend.start(gate.wait) for _ in range(20)]
    assert backend.states(*handles) == ["running"] * 2 + ["queued"] * 18
    until(lambda: len(backend.supervisors()) == 2)
    gate.open()
    until(lambda: not backend.supervisors())  # no query helps them along
    assert backend.states(*handles) == ["succeeded"] * 20


def test_job_larger_than_the_machine_runs_alone_and_is_not_overtaken(backend, gate):
    assert "run alone" in backend.rendered("true", cpus=64).warnings[0]
    first, large, small = backend.start(gate.wait), backend.start("sleep 600", cpus=64), backend.start("true")
    assert backend.states(first, large, small) == ["running", "queued", "queued"]
    gate.open()
    backend.wait(first)
    assert backend.states(large, small) == ["running", "queued"]
    backend.cancel([large], "enough")
    assert backend.wait(small)[0].state == "succeeded"


def test_throttled_array_leaves_its_slots_to_others(backend, gate):
    array = backend.start(gate.wait, size=3, max_running=1)
    assert backend.run("true").state == "succeeded"
    assert backend.states(array) == ["running", "queued", "queued"]


def test_each_member_of_an_array_has_its_own_id_outcome_and_output(backend):
    handle = backend.start('echo "${BATCH_DIR##*/}"; exit "${BATCH_DIR##*/}"', size=3)
    statuses = backend.wait(handle)
    assert handle.members == ("1_0", "1_1", "1_2")
    assert [(each.exit_code, Path(each.stdout).read_text()) for each in statuses] == [(n, f"{n}\n") for n in range(3)]
    assert backend.statuses(backend.handle_for("1_2")) == statuses[2:]
    assert backend.statuses(backend.handle_for("1")) == statuses


def test_jobs_submitted_at_once_to_a_new_queue_each_run_once(backend, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        handles = list(pool.map(lambda n: backend.start(f"echo {n} >> runs", cwd=str(tmp_path)), range(40)))
    until(lambda: set(backend.states(*handles)) == {"succeeded"})
    assert len({handle.job_id for handle in handles}) == 40
    assert sorted(map(int, (tmp_path / "runs").read_text().split())) == list(range(40))


def test_find_gives_unfinished_members_by_key_prefix(backend):
    owner = Owner("dag", "run", "task")
    first, _, last = backend.held("true", size=2, owner=owner), backend.held("true"), backend.held("true", owner=owner)
    backend.cancel([first.only(["1_0"])], "not needed")
    assert backend.find(owner_prefix(None, owner)) == [first.only(["1_1"]), last]


def test_cancel_gives_a_result_for_each_member_and_never_changes_a_final_state(backend):
    finished, waiting = backend.start("true"), backend.held("true")
    backend.wait(finished)
    results = backend.cancel([finished, backend.handle_for("99"), waiting], "by hand")
    assert [(result.job_id, result.ok) for result in results] == [("1", True), ("99", True), ("2", True)]
    assert backend.states(finished) == ["succeeded"]
    (status,) = backend.statuses(waiting)
    assert (status.state, status.cause, status.reason, status.starts) == ("cancelled", Cause.REMOVED, "by hand", 0)


def test_job_with_our_id_and_another_key_is_not_ours(backend):
    handle = backend.held("true")
    stale = replace(handle, key="afb1:other")
    assert backend.statuses(stale) == []
    backend.cancel([stale], "mistake")
    assert backend.states(handle) == ["held"]


def test_handle_from_another_host_is_refused_by_name(backend):
    handle = backend.held("true")
    foreign = replace(handle, cluster="worker-7")
    with pytest.raises(InvalidInput, match=f"on worker-7, and this is {socket.gethostname()}"):
        backend.query([foreign])
    (result,) = backend.cancel([foreign], "why")
    assert (result.ok, "worker-7" in result.detail, backend.states(handle)) == (False, True, ["held"])


def test_connection_with_a_host_is_refused():
    settings = Settings.parse({}, conn_id="far", conn_type="batch_local", host="127.0.0.1")
    with pytest.raises(InvalidInput, match=r"cannot reach 127\.0\.0\.1"):
        connect(settings, LocalTransport())


@pytest.mark.parametrize("job_id", ["", "x", "1_", "-1", "1 2", "9" * 30])
def test_malformed_id_is_refused(backend, job_id):
    with pytest.raises(InvalidInput, match="not the id of a local job"):
        backend.scheduler.handle_for(job_id)


def test_queue_of_a_later_release_is_refused(backend):
    handle = backend.held("true")
    alter(backend, "PRAGMA user_version = 2")
    with pytest.raises(InvalidInput, match="format version 2"):
        backend.query([handle])
    alter(backend, "PRAGMA user_version = 1")


def test_unreadable_queue_is_an_outage_and_not_an_empty_answer(tmp_path):
    backend = Backend(tmp_path)
    handle = backend.held("true")
    (backend.queue_directory / "queue.sqlite").write_text("damaged" * 1000)
    with pytest.raises(Outage, match="local queue"):
        backend.query([handle])


def test_only_long_finished_jobs_are_forgotten(backend):
    old, waiting, recent = (backend.held("true") for _ in range(3))
    backend.cancel([old], "done")
    alter(backend, "UPDATE submissions SET submitted_at = 0; UPDATE jobs SET since = 0")
    backend.cancel([recent], "done")
    assert backend.held("true").job_id == "4"
    assert [backend.states(each) for each in (old, waiting, recent)] == [[], ["held"], ["cancelled"]]


def test_interrupted_call_returns_only_when_its_transaction_has_ended(backend):
    began, may_end = threading.Event(), threading.Event()

    async def interrupt():
        call = asyncio.create_task(backend.scheduler._with_queue(lambda store: began.set() or may_end.wait(60)))
        await asyncio.to_thread(began.wait, 60)
        call.cancel()
        for _ in range(10):
            await asyncio.sleep(0)
        was_early = call.done()
        may_end.set()
        await asyncio.wait([call])
        return was_early, call.cancelled()

    assert asyncio.run(interrupt()) == (False, True)
