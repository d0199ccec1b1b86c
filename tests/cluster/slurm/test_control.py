from dataclasses import replace
from pathlib import Path

from airflow_provider_batch._model.resources import Resources
from tests.testbed.waiting import wait_for


def test_waiting_jobs_are_held_edited_released_and_cancelled(client):
    single, array = client.start("true", partition="closed"), client.start("true", partition="closed", size=3)
    gone = replace(single, job_id="999999", members=("999999",))
    handles = [single, gone, array]
    all_but_gone = [True, False, True, True, True]

    for _ in range(2):
        assert [result.ok for result in client.hold(handles, "why")] == all_but_gone
    assert {(status.state, status.hold) for status in client.statuses(*handles)} == {("held", "person")}

    wanted = Resources.parse({"memory": "300M", "cpus": 2, "walltime": "5m", "priority": -3, "sites": "localhost"})
    assert [result.ok for result in client.edit(handles, wanted)] == all_but_gone
    for status in client.statuses(*handles):
        assert wanted.over(status.requested) == status.requested

    for _ in range(2):
        assert [result.ok for result in client.release(handles)] == all_but_gone
    assert {status.state for status in client.statuses(*handles)} == {"queued"}

    for _ in range(2):
        results = client.cancel(handles, "why")
        assert [(each.job_id, each.ok) for each in results] == [(job, True) for one in handles for job in one.members]
    assert [status.state for status in client.ended(*handles)] == ["cancelled"] * 4


def test_held_job_moves_to_another_partition(client):
    handle = client.held("true", partition="closed")
    assert client.edit([handle], Resources(partition="main"))[0].ok
    client.release([handle])
    assert client.ended(handle)[0].state == "succeeded"


def test_action_on_some_elements_never_touches_the_others(client):
    array = client.held("sleep 600", size=4, partition="closed")
    for action, state in ((client.release, "queued"), (lambda chosen: client.cancel(chosen, ""), "cancelled")):
        results = action([array.only(array.members[1:3])])
        states = {status.job_id: status.state for status in client.statuses(array)}
        assert states[array.members[0]] == states[array.members[3]] == "held"
        for result in results:
            assert result.ok == (states.get(result.job_id, "cancelled") == state)
            assert result.ok or "use client=cli" in result.detail


def test_whole_array_is_released_and_cancelled_in_one_request_each(slurm, site):
    array = slurm.held("true", size=500, partition="closed")
    before = site.slurm_rpcs()
    assert all(result.ok for result in [*slurm.release([array]), *slurm.cancel([array], "")])
    assert sum(count - before.get(name, 0) for name, count in site.slurm_rpcs().items() if "JOB" in name) == 2


def test_running_job_is_really_held_or_said_not_to_be(slurm):
    command = 'echo start; [ -n "$SLURM_RESTART_COUNT" ] || sleep 600'
    free, fixed = slurm.start(command), slurm.start(command, options={"no-requeue": True})
    log = Path(free.directory, "stdout")
    slurm.until(lambda status: status.state == "running", free, fixed)
    wait_for(lambda: log.exists() and log.read_text())

    assert [result.ok for result in slurm.hold([free, fixed], "why")] == [True, False]
    assert [(each.state, each.hold) for each in slurm.statuses(free, fixed)] == [("held", "person"), ("running", None)]
    assert not slurm.edit([fixed], Resources(memory=300))[0].ok

    slurm.release([free])
    for status in (*slurm.ended(free), *slurm.recorded(free), *slurm.recorded(slurm.scheduler.handle_for(free.job_id))):
        assert (status.state, status.starts) == ("succeeded", 2)
    assert log.read_text() == "start\nstart\n"


def test_admins_hold_is_not_released(client, site):
    handle = client.start("true", partition="closed")
    site.root("scontrol", "hold", handle.job_id)
    assert client.hold([handle], "why")[0].ok
    [result] = client.release([handle])
    assert (result.ok, "denied" in result.detail) == (False, True)
    assert client.statuses(handle)[0].reason == "JobHeldAdmin"
