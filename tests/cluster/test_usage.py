"""The usage record of real jobs."""

import pytest

from airflow_provider_batch._admin import usage
from airflow_provider_batch._admin.usage_rows import totals
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._model.pilots import Pilots
from airflow_provider_batch._model.usage_record import Role
from tests.testbed.backend import on
from tests.testbed.trees import Tree, array

SMALL = {"memory": "50M"}


def entries(backend):
    record = run_on_site(backend.conn_id, lambda site: usage.read(site, 0))
    assert record.warnings == []
    return record.entries


@on("local", "slurm-ssh", "htcondor")
def test_jobs_count_once_however_often_they_are_waited_for_and_so_does_a_cancelled_one(backend):
    gate = backend.gate()
    handles = [backend.submit(command, **SMALL) for command in ("sleep 2", "sleep 2; exit 3")]
    cancelled = backend.submit(gate.command, **SMALL)
    ended = backend.hook.wait(handles, timeout=180)
    backend.hook.wait(handles, timeout=180)
    hours = sum(each.usage.wall_time.total_seconds() for each in ended) / 3600
    row = totals(entries(backend))
    assert (row["jobs"], row["failed"], row["cpu_hours"]) == (2, 1, pytest.approx(hours, abs=2e-6))
    assert row["requested_memory"] >= 50 * 2**20

    gate.wait_started()
    backend.wait_state(cancelled, "running")
    backend.hook.cancel([cancelled])
    row = totals(entries(backend))
    assert (row["jobs"], row["failed"]) == (3, 1)


@on("slurm", "htcondor")
def test_items_count_as_jobs_and_their_pilot_has_the_hours_through_restarts(backend):
    items = Tree(backend.conn_id, array('sleep 0.2; [ "$BATCH_ITEM" != c ]', "abcdef", SMALL, pilots=Pilots(slots=2)))
    items.drive(until=lambda state: state.totals["item"].nodes)
    pilots = items.drive().state.packing.pilots
    found = entries(backend)
    of_pilots = [each for each in found if each.heading.role is Role.PILOT]
    assert sum(each.tally.count for each in of_pilots) == len(pilots)
    row = totals(found)
    assert (row["jobs"], row["failed"]) == (6, 1)
    assert row["cpu_hours"] == pytest.approx(2 * sum(each.tally.wall for each in of_pilots) / 3_600_000, abs=2e-6)


@on("slurm", "slurm-rest")
def test_cpu_hours_are_those_of_all_ranks_also_when_only_a_script_asks_for_them(backend):
    script = backend.directory / "ranks.sbatch"
    script.write_text("#!/bin/sh\n#SBATCH --ntasks=2 --mem=50M\nsleep 2\n")
    job = {"command": "sleep 2", "ntasks": 2, **SMALL} if backend.extra else {"script": str(script)}  # REST takes none
    seconds = backend.run(**job).usage.wall_time.total_seconds()
    assert totals(entries(backend))["cpu_hours"] == pytest.approx(2 * seconds / 3600, abs=2e-6)
