"""GPUs with a type, tasks, and options by connection type."""

from dataclasses import replace
from pathlib import Path

import pytest

from airflow_provider_batch import BatchHook, InvalidInput
from tests.testbed.backend import on

BOTH = on("htcondor", "htcondor-bindings")
ASSIGNED = "echo $_CONDOR_AssignedGPUs"
SHOW = f"executable = /bin/sh\ntransfer_executable = false\narguments = \"-c '{ASSIGNED}'\"\n"
A100, V100, TITAN = "A100-SXM4-40GB", "Tesla V100-PCIE-16GB", "TITAN RTX"


@pytest.fixture(scope="module")
def devices(site):
    """The names of the GPUs that a job was given."""
    pairs = 'join(",", evalInEachContext(strcat(Id, "=", DeviceName), AvailableGPUs))'
    listed = site.user("condor_status", "-constraint", "GPUs > 0", "-af", pairs).stdout
    names = dict(pair.split("=") for line in listed.splitlines() for pair in line.split(","))

    def devices(status):
        assert status.state == "succeeded", status.reason
        return [names[each] for each in Path(status.stdout).read_text().replace(",", " ").split()]

    return devices


def submit_file(backend, lines, **arguments):
    path = backend.directory / f"{len(list(backend.directory.iterdir()))}.sub"
    path.write_text(f"{SHOW}{lines}\nqueue\n")
    return backend.submit(submit_file=str(path), **arguments)


def ran(backend, *handles):
    return backend.hook.wait(handles, timeout=120)


@BOTH
def test_gpus_are_of_the_type_asked_for(backend, devices):
    expected = {"a100:2": [A100] * 2, "V100:1": [V100], "titan_rtx:1": [TITAN]}
    handles = [backend.submit(ASSIGNED, gpus=gpus) for gpus in expected]
    assert list(map(devices, ran(backend, *handles))) == list(expected.values())


@BOTH
def test_type_that_no_gpu_has_is_refused_with_those_there_are_and_a_busy_one_is_not(backend):
    gate = backend.gate()
    backend.submit(gate.command, gpus="a100:2")
    gate.wait_started()
    assert backend.hook.status([backend.submit("true", gpus="a100:1")])[0].state == "queued"
    for gpu_type in ("h100", "a10"):
        with pytest.raises(InvalidInput, match=f"of type '{gpu_type}'. It has {A100}, {TITAN}, {V100}\\. "):
            backend.submit("true", gpus=f"{gpu_type}:1")


@BOTH
def test_type_goes_with_the_count_that_wins_and_adds_to_the_users_requirement(backend, devices):
    hook = BatchHook(backend.connect(defaults={"gpus": "v100:1"}, limits={"gpus": 1}))
    is_titan, is_v100 = (f'DeviceName == "{name}"' for name in (TITAN, V100))
    expected = [
        (backend.submit(ASSIGNED, hook=hook), [V100]),
        (backend.submit(ASSIGNED, hook=hook, gpus="a100:2"), [A100]),
        (submit_file(backend, f"request_gpus = 1\nrequire_gpus = {is_titan}", hook=hook), [TITAN]),
        (submit_file(backend, f"require_gpus = {is_v100} || {is_titan}", gpus="titan:1"), [TITAN]),
        (
            submit_file(backend, f"request_gpus = 1\nrequire_gpus = {is_titan}", options={"require_gpus": is_v100}),
            [V100],
        ),
    ]
    assert list(map(devices, ran(backend, *(handle for handle, _ in expected)))) == [names for _, names in expected]


@on("htcondor")
def test_type_reaches_the_nodes_of_a_dag(backend, devices):
    (backend.directory / "node.sub").write_text(f"{SHOW}output = out\nqueue\n")
    (backend.directory / "flow.dag").write_text("JOB only node.sub\n")
    status = backend.run(dag_file=str(backend.directory / "flow.dag"), gpus="titan:1")
    assert devices(replace(status, stdout=backend.directory / "out")) == [TITAN]


@BOTH
def test_several_tasks_are_refused_and_one_is_not(backend):
    before = set(backend.site.live_jobs("htcondor"))
    by_default = BatchHook(backend.connect(defaults={"ntasks": 4}))
    for asked in ({"ntasks": 4}, {"ntasks_per_node": 4}, {"hook": by_default}):
        with pytest.raises(InvalidInput, match=r"ntasks\w*=4 cannot be asked of HTCondor.*mpirun"):
            backend.submit("true", **asked)
    assert set(backend.site.live_jobs("htcondor")) <= before
    held = backend.submit("true", hook=by_default, ntasks=1, options={"hold": True})
    [result] = backend.hook.resubmit([held], ntasks=2)
    assert (result.ok, "ntasks=2 cannot be asked" in result.detail) == (False, True)


@BOTH
def test_only_the_options_for_htcondor_reach_it(backend):
    of_the_site = {"slurm": {"qos": "long"}, "htcondor": {"accounting_group": "lab", "hold": True}}
    hook = BatchHook(backend.connect(defaults={"options": of_the_site}))
    options = {"priority": 3, "request_cpus": 3, "slurm": {"mem-per-cpu": "1G"}, "htcondor": {"request_cpus": 2}}
    [status] = hook.status([backend.submit("true", hook=hook, options=options)])
    assert (status.requested.account, status.requested.priority, status.requested.cpus) == ("lab", 3, 2)


@BOTH
def test_resubmit_changes_the_count_of_a_waiting_job_and_the_type_of_an_ended_one(backend, devices):
    held = backend.submit(ASSIGNED, gpus="a100:1", options={"hold": True})
    without = backend.submit(ASSIGNED, options={"hold": True})
    ended = backend.submit(ASSIGNED, gpus="v100:1")
    [refused] = backend.hook.resubmit([held], gpus="v100:1")
    assert (refused.ok, "cannot be changed" in refused.detail) == (False, True)
    ran(backend, ended)

    results = [*backend.hook.resubmit([held, without], gpus=2), *backend.hook.resubmit([ended], gpus="titan:1")]
    assert [result.detail for result in results if not result.ok] == []
    more, some, anew = map(devices, ran(backend, *(result.handle for result in results)))
    assert (more, len(some), anew) == ([A100] * 2, 2, [TITAN])


@on("htcondor")
def test_job_that_follows_one_with_more_gpus_sees_only_its_own(backend, devices):
    """Of the test site itself: the other tests count on it."""
    gate = backend.gate()
    larger = [backend.submit(gate.command, gpus=2) for _ in range(2)]
    gate.wait_started(2)
    follower = backend.submit(ASSIGNED, gpus="titan:1")
    gate.open()
    assert devices(ran(backend, follower, *larger)[0]) == [TITAN]
