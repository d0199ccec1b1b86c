"""A real Slurm that refuses, and holds that outlast a driver."""

import time
from pathlib import Path

import pytest

from airflow_provider_batch import BatchHook, SubmitRefused
from airflow_provider_batch._tree import report
from tests.testbed.backend import on
from tests.testbed.trees import Tree, array
from tests.testbed.waiting import wait_for


def refusing_releases(backend, times, **extra):
    tools = backend.directory / "tools"
    tools.mkdir()
    count = f'[ "$1" = release ] && echo >> $0.calls && [ $(wc -l < $0.calls) -le {times} ]'
    refusal = 'echo "Access/permission denied for job ${2%%[_,]*}" >&2; exit 1'
    (tools / "scontrol").write_text(
        f'#!/bin/bash\nif {count}; then {refusal}; fi\nPATH=${{PATH#*:}} exec scontrol "$@"\n'
    )
    (tools / "scontrol").chmod(0o755)
    return backend.connect(login_setup=f"PATH={tools}:$PATH", submit_retry_intervals=[0, 0], **extra)


@on("slurm")
def test_refused_release_is_repeated(backend):
    hook = BatchHook(refusing_releases(backend, 2))
    assert hook.wait([backend.submit("true", hook=hook)], timeout=60)[0].state == "succeeded"


@on("slurm")
def test_job_that_cannot_be_released_is_cancelled(backend):
    before = set(backend.site.live_jobs("slurm"))
    with pytest.raises(SubmitRefused, match="release was refused"):
        backend.submit("true", hook=BatchHook(refusing_releases(backend, 3)))
    assert set(backend.site.live_jobs("slurm")) <= before


@on("slurm")
def test_items_that_are_all_refused_leave_no_directory(backend):
    journal = Tree(backend.conn_id, array("true", range(200), spec={"partition": "nope"})).drive()
    assert len(journal.state.failed) == 200
    assert not list(Path(journal.directory, "jobs").iterdir())


@on("slurm-ssh")
def test_full_disk_is_named_in_one_line_by_a_refusal_and_by_the_job_that_filled_it(backend):
    with backend.site.small_disk() as disk:
        conn_id = backend.connect(work_dir=str(disk.path), submit_retry_intervals=[0], file_wait=1)
        items, hook = Tree(conn_id, array("true", range(200))), BatchHook(conn_id)
        [status] = hook.wait([backend.submit("cp /dev/zero filler 2>/dev/null; true", hook=hook)], timeout=60)
        assert (status.state, "disk that holds its directory is full" in status.reason) == ("failed", True)
        with pytest.raises(SubmitRefused, match=r"^[^\n]* in 2 attempts: [^\n]*the disk is full[^\n]*$"):
            items.drive()
        assert backend.site.user("ls", f"{items.directory}/jobs").stdout == ""


@on("slurm")
def test_item_that_is_held_times_out_although_no_driver_lives_that_long(backend):
    subject = Tree(backend.conn_id, array("true", [1], spec={"options": {"hold": True}, "held_timeout": 6}))

    def drive_for_a_moment():
        end = time.monotonic() + 3
        return subject.drive(until=lambda _: time.monotonic() > end).state.failed

    subject.drive(until=lambda _: "is held" in subject.log.text)
    wait_for(drive_for_a_moment, timeout=60, what="the item to fail")
    assert "held longer than its held_timeout" in report.describe_failures(subject.drive())
