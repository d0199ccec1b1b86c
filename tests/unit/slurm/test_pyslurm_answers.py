"""The scheduler, the pyslurm client and its helper process, against the stand-in for pyslurm 25.11 in stand_in/."""

import asyncio
import json
import os
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_provider_batch._model.errors import AccessDenied, InvalidInput, Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import Cause, Hold, State, Usage
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._schedulers import connect
from airflow_provider_batch._transport.local import LocalTransport

KEY = new_key(None, Owner(), 1)
JOB = JobHandle("slurm", "7", members=("7",), key=KEY, wrapped=True)
ARRAY = JobHandle("slurm", "7", members=("7_0", "7_1", "7_2", "7_5"), key=KEY, array=True, native={"array_size": "4"})
CONFIG = {"version": "25.11.7", "max_array_size": 1001, "accounting_storage_type": "accounting_storage/slurmdbd"}
OURS = {"id": 7, "comment": KEY, "user_id": os.getuid(), "user_name": "ada", "submit_time": 1000}
WAITING = OURS | {"state": "PENDING", "state_reason": "Priority", "priority": 1, "num_nodes": 1}
STARTED = OURS | {"start_time": 1010, "end_time": 1070, "num_nodes": 1}
RUNNING = STARTED | {"state": "RUNNING", "allocated_nodes": "n1", "batch_host": "n1", "run_time": 60}
ACCOUNTED = STARTED | {"state": "COMPLETED", "nodelist": "n1", "cpus": 1, "elapsed_time": 60}
ELEMENTS = [
    RUNNING | {"id": 8, "array_id": 7},  # the index 0 is None
    WAITING | {"array_id": 7, "array_tasks_waiting": "1-2,5"},
]
NODE = {"name": "n1", "state": "IDLE", "partitions": ["main"], "total_cpus": 8, "real_memory": 8000}


class Site:
    """Has the scheduler's own methods too, without the await."""

    def __init__(self, directory):
        self._directory = directory
        self.loop = asyncio.new_event_loop()
        self.answer()
        settings = Settings.parse({"client": "pyslurm", "token": "secret"}, conn_id="hpc", conn_type="slurm")
        self.scheduler = connect(settings, LocalTransport())

    def __getattr__(self, name):
        return lambda *arguments: self.loop.run_until_complete(getattr(self.scheduler, name)(*arguments))

    def answer(self, **answers):
        (self._directory / "site.json").write_text(json.dumps({"config": CONFIG, "next_id": 7} | answers))
        (self._directory / "requests").write_text("")

    def requests(self):
        return [*map(json.loads, (self._directory / "requests").read_text().splitlines())]

    def submit(self, avoid_nodes=(), **arguments):
        submission = Submission(JobSpec(command="true", **arguments), KEY, "task", "/jobs/1", "/cwd")
        return self.submit_held(self.render(Submission(**vars(submission) | {"avoid_nodes": avoid_nodes})))

    def sent(self, **arguments):
        self.submit(**arguments)
        return self.requests()[-1]

    def status(self, handle=JOB):
        return self.query([handle]).statuses[0]


def started(directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).with_name("stand_in"))
        patch.setenv("SLURM_CONF", str(directory / "site.json"))
        patch.setenv("SLURM_JWT", "inherited secret")
        site = Site(directory)
        yield site
        site.close()
        site.loop.close()


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    yield from started(tmp_path_factory.mktemp("pyslurm"))


@pytest.fixture
def site(shared_site):
    shared_site.answer()
    shared_site.scheduler._background.clear()
    shared_site.scheduler._configs.clear()
    return shared_site


@pytest.fixture
def new_site(tmp_path):
    """For what a helper process reads only once."""
    yield from started(tmp_path)


def test_job_is_sent_held_with_its_key_and_without_the_token(site):
    assert site.submit().job_id == "7"
    (sent,) = site.requests()
    assert (sent["priority"], sent["nodes"], sent["ntasks"], sent["working_directory"]) == (0, [1, 1], 1, "/cwd")
    assert KEY in sent["command"]
    assert sent["script"].startswith("#!/bin/bash")
    assert sent["environment"].keys() == {"SLURM_CONF", "SLURM_SUBMIT_DIR", "SLURM_GET_USER_ENV"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            {"cpus": 2, "memory": "1.5G", "disk": "1G", "walltime": "61s", "priority": -5},
            {"cpus_per_task": 2, "memory_per_node": 1536, "temporary_disk_per_node": 1024, "time_limit": 2, "nice": 5},
        ),
        (
            {"partition": "a,b", "account": "lab", "sites": ["n1", "n2"], "exclude_sites": "n3"},
            {"partitions": "a,b", "account": "lab", "required_nodes": "n1,n2", "excluded_nodes": "n3", "nodes": [1, 1]},
        ),
        ({"ntasks": 16}, {"ntasks": 16, "nodes": [1, None]}),
        ({"ntasks": 5, "ntasks_per_node": 2}, {"ntasks": 5, "ntasks_per_node": 2, "nodes": [3, None]}),
        ({"ntasks": 6, "nodes": 2}, {"ntasks": 6, "nodes": [2, 2]}),
        ({"nodes": 3}, {"ntasks": 3, "nodes": [3, 3]}),
        ({"nodes": 3, "ntasks_per_node": 4}, {"ntasks": 12, "ntasks_per_node": 4, "nodes": [3, 3]}),
        ({"ntasks_per_node": 4}, {"ntasks": 4, "nodes": [1, 1]}),
        ({"options": {"nodelist": "n[1-2]"}}, {"ntasks": 2, "nodes": [2, 2]}),
        ({"gpus": 2}, {"gpus": "gres/gpu:2"}),
        ({"gpus": "a100:2"}, {"gpus": "gres/gpu:a100:2"}),
        ({"gpus": "1g.5gb:1"}, {"gpus": "gres/gpu:1g.5gb:1"}),
        ({"options": {"gres": "gpu:a100,nic,fs:4K"}}, {"gres_per_node": "gres/gpu:a100:1,gres/nic:1,gres/fs:4096"}),
        ({"options": {"gres": "gpu:2080:2"}}, {"gres_per_node": "gres/gpu:2080:2"}),
        ({"options": {"signal": "B:USR1@0"}}, {"signal": [10, 0, "batch_only"]}),
        ({"options": {"signal": "R:sigterm"}}, {"signal": [15, 60, "allow_reservation_overlap"]}),
        ({"options": {"signal": "12@300"}}, {"signal": [12, 300]}),
        ({"options": {"time": 0, "nice": 0, "no-requeue": True}}, {"time_limit": 2**32 - 1, "nice": 0}),
        ({"options": {"mail-type": "NONE", "exclusive": True}}, {"mail_types": None, "resource_sharing": "no"}),
    ],
    ids=str,
)
def test_request_reaches_the_controller_as_sbatch_would_send_it(site, arguments, expected):
    sent = site.sent(**arguments)
    assert {name: sent.get(name) for name in expected} == expected


def test_every_other_option_that_the_client_lists_is_an_attribute_of_pyslurms(site):
    texts = ("qos", "wckey", "licenses", "constraint", "reservation", "dependency", "mail-user", "input", "begin")
    options = {name: f"my-{name}" for name in texts} | {"mem-per-cpu": "1G", "time-min": 5, "requeue": True}
    sent = site.sent(options=options | {"array": "0-3", "mail-type": "END,FAIL"})
    assert all(any(f"my-{name}" == value for value in sent.values()) for name in texts)
    assert (sent["memory_per_cpu"], sent["time_limit_min"], sent["is_requeueable"]) == (1024, 5, True)
    assert (sent["array"], sent["mail_types"], sent["log_files_open_mode"]) == ("0-3", "END,FAIL", "append")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mem": 0}, "--mem=0 is not a value"),
        ({"signal": "B:USR3@5"}, "--signal=B:USR3@5 is not a value"),
        ({"gres": "a:b:c:1"}, "--gres=a:b:c:1 is not a value"),
        ({"cpus-per-task": 70000}, "pyslurm does not take this job"),
        ({"mail-type": "INVALID_DEPEND"}, "pyslurm does not take this job"),
        ({"nodes": "4-2"}, "pyslurm does not take this job"),
    ],
    ids=str,
)
def test_what_pyslurm_would_drop_or_cannot_send_is_refused(site, options, words):
    with pytest.raises(InvalidInput, match=words):
        site.submit(options=options)
    assert site.requests() == []


@pytest.mark.parametrize(
    ("number", "queue", "kind", "permanent"),
    [
        (2000, [], SubmitRefused, True),
        (1800, [], SubmitRefused, False),
        (2050, [], SubmitRefused, True),
        (2050, [WAITING], QueueFull, False),
        (2050, [WAITING | {"user_id": os.getuid() + 1}], SubmitRefused, True),
        (5004, [], Outage, None),
        (1007, [], AccessDenied, None),
    ],
)
def test_failed_submission_is_told_by_its_number(site, number, queue, kind, permanent):
    site.answer(errors={"submit": [number, "Slurm's words"]}, queue=queue)
    with pytest.raises(kind, match="Slurm's words") as raised:
        site.submit()
    assert (type(raised.value), getattr(raised.value, "permanent", None)) == (kind, permanent)


def test_refusal_names_the_gpu_types_that_the_nodes_have(site):
    errors = {"submit": [2014, "Requested node configuration is not available"]}
    site.answer(errors=errors, nodes=[NODE | {"configured_gres": {"gpu:a100": 2}}])
    with pytest.raises(SubmitRefused, match="type h100, and the cluster has a100"):
        site.submit(gpus="h100:1")


@pytest.mark.parametrize(("gres", "excluded"), [({}, "n1"), ({"fs": "4G"}, None)], ids=["readable", "unreadable"])
def test_failed_node_is_avoided_if_another_is_known_to_do(site, gres, excluded):
    site.answer(nodes=[NODE | {"configured_gres": gres}, NODE | {"name": "n2", "configured_gres": gres}])
    assert site.sent(avoid_nodes=("n1",)).get("excluded_nodes") == excluded


def test_running_job_has_its_request_in_our_units(site):
    job = RUNNING | {"allocated_nodes": "n[1-2]", "num_nodes": 2, "cpus": 8, "cpus_per_task": 2, "memory": 4096}
    job |= {"time_limit": 90, "nice": 5, "partition": "main", "gpus": {"gpu": 4, "gpu:a100": 4}, "requeue_count": 1}
    site.answer(queue=[job | {"standard_output": "/jobs/100%/out"}])
    status = site.status()["7"]
    assert (status.state, status.starts, status.stdout) == (State.RUNNING, 2, "/jobs/100%/out")
    assert status.usage == Usage(wall_time=timedelta(seconds=60), queue_time=timedelta(seconds=10), node="n[1-2]")
    asked = {"cpus": 2, "memory": "2G", "gpus": "a100:4", "nodes": 2, "walltime": "90m", "partition": "main"}
    assert status.requested == Resources.parse(asked | {"priority": -5})


def test_held_job_and_elements_that_wait_together(site):
    site.answer(queue=[WAITING | {"state_reason": "JobHeldUser", "priority": 0}])
    assert site.status()["7"].hold is Hold.PERSON
    site.answer(queue=ELEMENTS)
    states = {job: status.state for job, status in site.status(ARRAY).items()}
    assert states == {"7_0": State.RUNNING} | dict.fromkeys(("7_1", "7_2", "7_5"), State.QUEUED)


def test_parts_of_a_heterogeneous_job_have_squeues_names(site):
    first = RUNNING | {"heterogeneous_id": 7}
    site.answer(queue=[first, first | {"id": 8, "heterogeneous_offset": 1}])
    assert site.status(site.scheduler.handle_for("7")).keys() == {"7+0", "7+1"}


def test_ended_job_gets_its_usage_from_the_database(site):
    steps = {"batch": ["COMPLETED", 5 * 2**20], "0": ["COMPLETED", 9 * 2**20]}
    site.answer(queue=[RUNNING | {"state": "COMPLETED"}], accounting=[ACCOUNTED | {"stats": 42, "steps": steps}])
    status = site.status()["7"]
    assert (status.state, status.exit_code) == (State.SUCCEEDED, 0)
    assert (status.usage.cpu_time, status.usage.peak_memory) == (timedelta(seconds=42), 9 * 2**20)


def test_exit_code_above_127_is_whole_or_said_to_be_in_doubt(site):
    failed = {"state": "FAILED", "exit_code": 137}
    site.answer(queue=[RUNNING | failed], accounting=[ACCOUNTED | failed])
    assert site.history([JOB])[0]["7"].exit_code == 137
    in_queue = site.status()["7"]
    site.answer(accounting=[ACCOUNTED | failed], errors={"slurmdb_jobs": [7000, "Unable to connect to database"]})
    for status in (in_queue, site.history([JOB])[0]["7"]):
        assert (status.state, status.exit_code, status.reason) == (State.FAILED, None, "its exit code was 9 or 137")


def test_job_cancelled_while_it_waited_asked_for_no_zeros(site):
    site.answer(accounting=[OURS | {"state": "CANCELLED", "cancelled_by": "root", "end_time": 1005, "memory": 512}])
    status = site.history([JOB])[0]["7"]
    assert (status.cause, status.reason, status.starts) == (Cause.REMOVED, "cancelled by root", 0)
    assert status.requested == Resources(memory=512)


def test_only_our_live_jobs_are_found_whatever_bytes_the_others_have(site):
    latin = {"comment": "caf\udce9", "name": "caf\udce9", "command": "/caf\udce9"}
    others = [WAITING | {"id": 3, "user_id": os.getuid() + 1}, RUNNING | {"id": 4, "state": "FAILED"}]
    others += [WAITING | latin | {"id": 5}, WAITING | latin | {"id": 6, "user_id": os.getuid() + 1}]
    site.answer(queue=[*others, WAITING | latin | {"command": f"/tmp/{KEY}.x1"}])
    assert [(handle.job_id, handle.key) for handle in site.find(KEY)] == [("7", KEY)]


@pytest.mark.parametrize(
    ("call", "error"),
    [("queue", [1800, "Unable to contact slurm controller"]), ("accounting", [-1, "Failed to get Jobs from slurmdbd"])],
)
def test_failed_query_is_no_missing_job(site, call, error):
    site.answer(errors={call: error})
    with pytest.raises(Outage, match=error[1]):
        site.query([JOB]) if call == "queue" else site.history([JOB])


def test_actions_name_each_record_by_its_own_number(site):
    site.answer(queue=ELEMENTS)
    assert all(result.ok for result in site.release([ARRAY]) + site.cancel([ARRAY], "why"))
    released = [{"call": "modify", "id": number, "priority": 2**32 - 1} for number in (8, 7)]
    assert site.requests() == [*released, {"call": "cancel", "id": 8}, {"call": "cancel", "id": 7}]


def test_part_of_the_waiting_elements_is_left_alone(site):
    site.answer(queue=ELEMENTS)
    (result,) = site.cancel([site.scheduler.handle_for("7_1")], "why")
    assert (result.ok, site.requests()) == (False, [])


def test_hold_is_a_priority_of_0_and_a_refusal_is_passed_on(site):
    site.answer(queue=[WAITING], errors={"modify": [2002, "Access/permission denied"]})
    assert [(result.ok, result.detail) for result in site.hold([JOB], "why")] == [(False, "Access/permission denied")]
    assert site.requests() == [{"call": "modify", "id": 7, "priority": 0}]


def test_edit_sends_only_what_changes(site):
    site.answer(queue=[WAITING])
    assert not site.edit([JOB], Resources(ntasks_per_node=2))[0].ok
    assert site.edit([JOB], Resources(memory=64, ntasks=4, priority=0))[0].ok
    changes = {"memory_per_node": 64, "ntasks": 4, "nice": 0}
    assert site.requests() == [{"call": "modify", "id": 7, **changes}]


@pytest.mark.parametrize("change", [Resources(nodes=2), Resources(sites=()), Resources(cpus=70000)], ids=str)
def test_edit_that_pyslurm_would_drop_or_cannot_send_fails(site, change):
    site.answer(queue=[WAITING])
    (result,) = site.edit([JOB], change)
    assert (result.ok, "pyslurm" in result.detail, site.requests()) == (False, True, [])


@pytest.mark.parametrize(
    ("config", "largest"),
    [({}, 1001), ({"scheduler_parameters": {"max_array_tasks": 50}}, 50), ({"max_array_size": None}, 0)],
)
def test_sites_settings(site, config, largest):
    site.answer(config=CONFIG | config | {"private_data": ["jobs", "usage"]})
    assert (site.version(), site.max_array_size()) == ("Slurm 25.11.7 (pyslurm 25.11.2)", largest)
    assert "PrivateData=jobs" in site.why_unseen(site.scheduler.handle_for("7"))


def test_site_without_accounting_is_not_asked_for_it(new_site):
    new_site.answer(config=CONFIG | {"accounting_storage_type": None}, errors={"accounting": [-1, "no slurmdbd"]})
    assert new_site.history([JOB]) == [{}]
