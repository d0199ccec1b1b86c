"""Pools whose machines, or whose schedd, cannot see the job's directory."""

import json
import os
from pathlib import Path

import pytest

from airflow_provider_batch._model.status import State
from tests.cluster.htcondor.pool import Pool, bindings
from tests.testbed.waiting import wait_for

WORK = (
    'cat given/input; mkdir deep; echo made > deep/output; echo "\\"$PWD\\"" > "$BATCH_RESULT"; echo warned >&2; exit 3'
)


def hidden(site):
    """A directory that the schedd sees and jobs do not: HTCondor gives each job its own /var/tmp."""
    return site.user("mktemp", "-d", "-p", "/var/tmp").stdout.strip()


def give_input(directory):
    (directory / "given").mkdir()
    (directory / "given/input").write_text("sent\n")


def assert_came_back(directory):
    assert json.loads((directory / ".batch/result").read_text()).startswith("/var/lib/condor/execute/")
    assert json.loads((directory / ".batch/exit").read_text())["exit_code"] == 3
    texts = [(directory / name).read_text() for name in ("stdout", "stderr", "deep/output")]
    assert texts == ["sent\n", "warned\n", "made\n"]


def test_jobs_and_arrays_run_where_their_directory_cannot_be_seen(site):
    root = hidden(site)
    work = f"[ ! -e {root} ] || exit 99; {WORK}"
    with (
        Pool(site, ssh=True) as by_option,
        Pool(site, ssh=True, file_transfer=True) as by_extra,
        Pool(site, ssh=True, defaults={"options": {"should_transfer_files": "yes"}}) as by_default,
    ):
        started = []
        for pool, arguments in (
            (by_option, {"options": {"should_transfer_files": "YES"}}),
            (by_extra, {"size": 3, "max_running": 2}),
            (by_default, {"size": 1}),
        ):
            handle = pool.submit(work, under=f"{root}/a b,c", **arguments)
            for member in handle.members:
                site.user("sh", "-c", 'mkdir "$0/given"; echo sent > "$0/given/input"', handle.directory_of(member))
            pool.release([handle])
            started.append((pool, handle))
        for pool, handle in started:
            for status in pool.wait(handle, State.HELD):
                assert (status.state, status.exit_code) == (State.FAILED, 3), status
                assert_came_back(site.path(status.directory))


def test_output_streams_and_our_notes_are_not_overwritten(site):
    with Pool(site, file_transfer=True) as pool:
        gate = pool.root / "gate"
        handle = pool.submit(f"echo early; until [ -e {gate} ]; do sleep 0.1; done; echo late")
        output, notes = Path(handle.directory, "stdout"), Path(handle.directory, ".batch/watch.json")
        notes.write_text("before")
        pool.release([handle])
        wait_for(lambda: output.exists() and output.read_text() == "early\n")
        notes.write_text("after")
        gate.touch()
        assert pool.wait(handle, State.HELD)[0].state is State.SUCCEEDED
        assert (output.read_text(), notes.read_text()) == ("early\nlate\n", "after")


@pytest.fixture
def spooling(site, tmp_path):
    with Pool(site, **bindings(site, spool=True)) as pool:
        pool.root = tmp_path  # which nothing on the site can see
        yield pool


def test_spooled_job_gets_its_input_and_gives_its_output_once(site, spooling):
    handle = spooling.submit(WORK, under="a b,c=d;e")
    directory = Path(handle.directory)
    give_input(directory)
    (spooling.root / "data").write_text("copied")
    source = "executable = /bin/cp\ntransfer_executable = false\narguments = data copy$(Process)\n"
    file = spooling.start(source=f"{source}transfer_input_files = data\nleave_in_queue = JobStatus == 4\nqueue 2")
    assert spooling.status(handle).state is State.QUEUED
    assert [result.ok for result in spooling.release([handle])] == [True]

    [status] = spooling.wait(handle, State.HELD)
    assert (status.state, status.exit_code, status.stdout) == (State.FAILED, 3, str(directory / "stdout"))
    assert_came_back(directory)
    assert [status.state for status in spooling.wait(file, State.HELD)] == [State.SUCCEEDED] * 2
    assert [(spooling.root / name).read_text() for name in ("copy0", "copy1")] == ["copied"] * 2

    os.remove(directory / "deep/output")
    wait_for(lambda: not any(spooling.query([handle, file]).statuses))
    assert not (directory / "deep/output").exists()
    assert (spooling.status(handle).exit_code, spooling.status(handle).stdout) == (3, status.stdout)
    assert [status.state for status in spooling.statuses(file)] == [State.SUCCEEDED] * 2


def test_spooled_job_removed_before_its_output_was_fetched_is_no_success(site, spooling):
    handle = spooling.start("true")
    wait_for(lambda: site.user("condor_q", handle.job_id, "-af", "JobStatus").stdout == "4\n")
    site.user("condor_rm", handle.job_id)
    [status] = spooling.wait(handle)
    assert status.state is State.FAILED
    assert "could not be fetched" in status.reason


def test_job_that_an_adopter_finds_unspooled_is_lost_and_never_released(site, spooling):
    handle = spooling.submit("true")
    with Pool(site, **bindings(site, spool=True)) as adopter:
        assert adopter.status(handle).state is State.LOST
        assert [result.ok for result in adopter.release([handle])] == [False]
        [status] = adopter.wait(handle)
    assert (status.state, status.starts) == (State.CANCELLED, 0)
