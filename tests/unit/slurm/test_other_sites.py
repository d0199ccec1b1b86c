"""Sites that the testbed is not: older releases, federations and several clusters. The shapes are their source's."""

import asyncio
import json
import re
from dataclasses import replace

import pytest

from airflow_provider_batch._model.errors import InvalidInput, Outage, SubmitRefused
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._schedulers import connect
from airflow_provider_batch._schedulers.slurm import cli, cli_output, states
from airflow_provider_batch._schedulers.slurm.nodes import Node, shortfall
from airflow_provider_batch._schedulers.slurm.states import Record
from airflow_provider_batch._transport.local import LocalTransport
from airflow_provider_batch._transport.process import Completed

KEY = new_key(None, Owner(), 1)
JOB = JobHandle("slurm", "7", members=("7",), key=KEY, wrapped=True)
ROW = dict.fromkeys(("JobArrayID", "JobID", "JobIDRaw"), "7") | {"Command": KEY, "SubmitLine": KEY, "NodeList": "c1"}
ROW |= dict.fromkeys(("SubmitTime", "StartTime", "EndTime", "Submit", "Start", "End"), "5")


@pytest.fixture
def site(monkeypatch):
    """Makes a scheduler from a function of each command line. That gives rows, text, or an error as a Completed."""

    def site(reply, **extra):
        async def run(self, script, argv, stdin, timeout):
            found = reply(line := " ".join(argv))
            if isinstance(found, list):
                separator = re.search(r"~\w+~", line)[0]
                fields = re.search(r"--format=(\S+)", line, re.IGNORECASE)[1].replace(f":{separator}", "").split(",")
                found = "".join(
                    "".join((ROW | row).get(name, "") + separator for name in fields) + "\n" for row in found
                )
            return 10, found if isinstance(found, Completed) else Completed(0, (found or "").encode(), b"")

        monkeypatch.setattr(cli.Shell, "_run", run)
        return connect(Settings.parse(extra, conn_id="hpc", conn_type="slurm"), LocalTransport())

    return site


def in_queue(scheduler, handle=JOB):
    return asyncio.run(scheduler.query([handle])).statuses[0]["7"]


@pytest.mark.parametrize(
    ("state", "printed", "expected"),
    [
        ("COMPLETED", "0", ("succeeded", 0, None)),
        ("FAILED", "768", ("failed", 3, None)),
        ("FAILED", "35072", ("failed", 137, None)),
        ("FAILED", "9", ("failed", None, 9)),
        ("FAILED", "139", ("failed", None, 11)),
        ("FAILED", "4021", ("failed", None, 53)),
        ("FAILED", "-2", ("failed", None, None)),
    ],
)
def test_wait_status_of_an_old_squeue_is_decoded(site, state, printed, expected):
    row = {"State": state, "exit_code": printed, "DerivedEC": "0"}
    status = in_queue(site(lambda line: [row] if line.startswith("squeue") else None))
    assert (status.state, status.exit_code, status.signal, "step" in status.reason) == (*expected, False)


@pytest.mark.parametrize(("in_json", "own", "expected"), [(0, None, None), (0, 131, 131), (0, 4, None), (3, None, 3)])
def test_exit_code_from_json_or_record_counts_only_if_it_fits_the_table(site, tmp_path, in_json, own, expected):
    old = {"jobs": [{"job_id": 7, "time": {"submission": 5}, "exit_code": {"status": "ERROR", "return_code": in_json}}]}
    scheduler = site(lambda line: json.dumps(old) if "--json" in line else [{"State": "FAILED", "ExitCode": "3:0"}])
    record = {"version": 1, "exit_code": own, "signal": None, "stopped": False, "started": 1, "ended": 2, "node": "c1"}
    (tmp_path / ".batch").mkdir()
    (tmp_path / ".batch/exit").write_text(json.dumps(record | {"cpu": "", "result_bytes": 0, "spawn_bytes": 0}))
    [past] = asyncio.run(scheduler.history([replace(JOB, directory=str(tmp_path))]))
    assert (past["7"].state, past["7"].exit_code) == ("failed", expected)


@pytest.mark.parametrize("handle", [JOB, JobHandle("slurm", "7")])
@pytest.mark.parametrize(("state", "expected"), [("REQUEUE_HOLD", "held"), ("SIGNALING", "running")])
def test_live_job_that_an_old_squeue_leaves_out_of_all_states_is_seen(site, handle, state, expected):
    def reply(line):
        is_hidden = "--states" in line or (handle.key is None and "--me" in line)
        return [] if is_hidden else [{"State": state}]

    assert in_queue(site(reply), handle).state == expected


@pytest.mark.parametrize(("sibling", "expected"), [([], "running"), ([{"State": "COMPLETED"}], "succeeded")])
def test_job_that_another_cluster_of_the_federation_took_is_followed_there(site, sibling, expected):
    scheduler = site(lambda line: sibling * ("--sibling" in line or "--federation" in line) + [{"State": "REVOKED"}])
    assert in_queue(scheduler).state == expected
    assert [status.state for status in asyncio.run(scheduler.history([JOB]))[0].values()] == [expected] * len(sibling)
    assert [handle.job_id for handle in asyncio.run(scheduler.find(KEY))] == ["7"]


def test_element_that_accounting_lacks_is_cancelled_only_if_it_never_started(site, tmp_path):
    (tmp_path / "0/.batch").mkdir(parents=True)
    (tmp_path / "0/.batch/started").write_text("5\n")
    array = replace(JOB, members=("7_0", "7_1", "7_2"), array=True, directory=str(tmp_path))
    [past] = asyncio.run(site(lambda line: [{"JobID": "7_2", "State": "COMPLETED"}]).history([array]))
    assert {job: status.state for job, status in past.items()} == {"7_1": "cancelled", "7_2": "succeeded"}


def test_starts_are_counted_and_summed_where_sacct_has_no_restarts(site):
    rows = [{"State": "PREEMPTED", "ElapsedRaw": "18"}, {"State": "COMPLETED", "ElapsedRaw": "4", "Submit": "6"}]
    [past] = asyncio.run(site(lambda line: rows).history([JOB]))
    assert (past["7"].starts, past["7"].usage.wall_time.seconds) == (2, 22)


def test_largest_array_is_that_of_the_clusters_that_jobs_go_to(site):
    def reply(line):
        return f"MaxArraySize = {50 if '--clusters=b' in line else 70 if '--clusters=a' in line else 9}\n"

    assert asyncio.run(site(reply, defaults={"options": {"clusters": "a,b"}}).max_array_size()) == 50


def test_release_that_is_too_old_is_named(site):
    def version(number):
        return asyncio.run(site(lambda line: "config" in line and f"SLURM_VERSION = {number}\n").version())

    assert version("21.08.5") == "Slurm 21.08.5"
    with pytest.raises(InvalidInput, match=r"Slurm 20\.11\.9, which is too old.* 21\.08"):
        version("20.11.9")


def test_site_that_counts_gpus_only_by_node_is_refused_with_the_way_round(site):
    said = b"sbatch: error: Requested GRES option unsupported by configured SelectType plugin"
    scheduler = site(lambda line: line.startswith("sbatch") and Completed(1, b"", said))
    rendered = asyncio.run(scheduler.render(Submission(JobSpec(command="true", gpus=2), KEY, "job", "/a", "/a")))
    with pytest.raises(SubmitRefused, match=r"SelectType.*'gres': 'gpu:2'"):
        asyncio.run(scheduler.submit_held(rendered))


@pytest.mark.parametrize(
    "said",
    [
        "Rate limit exceeded, please retry later",
        "Header lengths are longer than data received",
        "Connection forced closed by quiesce timeout",
        "Unable to process incoming file descriptor",
    ],
)
def test_broken_exchange_leaves_the_outcome_unknown(said):
    assert type(cli_output.refusal(f"sbatch: error: Batch job submission failed: {said}")) is Outage


@pytest.mark.parametrize(
    ("reason", "partition", "priority", "expected"),
    [
        ("BadConstraints", "a,b", 7, "queued"),
        ("BadConstraints", "a,b", 0, "held"),
        ("PartitionConfig", "a,b", 7, "queued"),
        ("AccountNotAllowed", "a,b", 7, "queued"),
        ("PartitionConfig", "a", 7, "held"),
        ("DependencyNeverSatisfied", "a,b", 7, "held"),
    ],
)
def test_reason_of_the_last_partition_tried_does_not_hold_a_job(reason, partition, priority, expected):
    record = Record("7", "PENDING", reason=reason, priority=priority, requested=Resources(partition=partition))
    assert states.status_of(record, "7", 10).state == expected


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"cpus": 64, "memory": 512}, None),
        ({"gpus": 6}, None),
        ({"gpus": 7}, "7 GPUs, and the largest node of the cluster has 6 GPUs"),
        ({"gpus": 8, "nodes": 2}, None),
        ({"cpus": 9, "partition": "gpu"}, "9 CPUs, and the largest node of partition gpu has 8 CPUs"),
        ({"cpus": 9, "gpus": 1}, "1 GPUs with 9 CPUs, and the largest node of the cluster has 6 GPUs with 8 CPUs"),
        ({"cpus": 99, "partition": "hidden"}, None),
    ],
)
def test_request_is_compared_with_each_node_of_its_partitions(asked, expected):
    nodes = [
        Node("c1", "DOWN", ["main"], [], 64, 1024, ""),
        Node("g1", "IDLE", ["gpu"], [], 8, 1024, "gpu:a100:4(S:0,1),gpu:2,nic:9"),
    ]
    assert shortfall(Resources(**asked), nodes) == (expected and f"it asks for {expected}")
