"""The files in recorded/ are what Slurm 24.11.5 printed for one set of jobs, each named after its outcome."""

from dataclasses import replace
from pathlib import Path

import pytest

from airflow_provider_batch._model.errors import AccessDenied, Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._schedulers.slurm import cli_output, identity, rest_output, states
from airflow_provider_batch._schedulers.slurm.notation import parse_tres, unfold
from airflow_provider_batch._schedulers.slurm.states import Record

NOW = 1798201370
QUEUE = cli_output.Table(cli_output.QUEUE_FIELDS[:-4], "~=~")  # recorded without priority, command and GPUs
ACCOUNTING = cli_output.Table(cli_output.ACCOUNTING_FIELDS[:-3], "~=~")  # ... and without the fields on nodes
OUTCOMES = {
    "success": ("succeeded", None, 0, None),
    "step": ("succeeded", None, 0, None),
    "exit3": ("failed", "exit", 3, None),
    "exit128": ("failed", "exit", 128, None),
    "exit137": ("failed", "exit", 137, None),
    "signal": ("failed", "signal", None, 9),
    "timeout": ("failed", "walltime", None, None),
    "unwritable": ("failed", "launch", None, 53),
    "node_failure": ("failed", "node_failure", None, None),
    "cancelled": ("cancelled", "removed", None, None),
}


def recorded(name):
    return (Path(__file__).with_name("recorded") / name).read_text()


def records(name):
    text = recorded(name)
    if name == "squeue.txt":
        return cli_output.queue_records(QUEUE, f"CLUSTER: site\n{text}")
    if name == "sacct.txt":
        codes = rest_output.exit_codes(recorded("rest_accounting.json"))
        found = cli_output.accounting_records(ACCOUNTING, text)
        return [each.with_exit_code(codes.get((each.raw_id, each.submitted))) for each in found]
    read = rest_output.queue_record if name == "rest_queue.json" else rest_output.accounting_record
    return [read(job) for job in rest_output.loads(text)["jobs"]]


def statuses(name):
    return {record.name: states.status_of(record, unfold(record.job_id)[0], NOW) for record in records(name)}


@pytest.mark.parametrize("source", ["squeue.txt", "sacct.txt", "rest_queue.json", "rest_accounting.json"])
def test_every_source_gives_the_same_outcomes(source):
    found = statuses(source)
    assert {
        name: (s.state, s.cause, s.exit_code, s.signal) for name, s in found.items() if name in OUTCOMES
    } == OUTCOMES
    success = found["success"]
    assert (success.requested.cpus, success.requested.memory, success.usage.wall_time.seconds) == (2, 1024, 2)
    assert success.stdout == success.stderr == "/tmp/out-success-0002.%"


@pytest.mark.parametrize("source", ["squeue.txt", "rest_queue.json"])
def test_unfinished_jobs_are_told_apart(source):
    found = statuses(source)
    expected = {
        "held": ("held", "person", 0),
        "too_long": ("held", "other", 0),
        "dependency": ("held", "permanent", 0),
        "closed": ("queued", None, 0),
        "requeued": ("queued", None, 1),
        "running": ("running", None, 1),
    }
    assert {name: (found[name].state, found[name].hold, found[name].starts) for name in expected} == expected


@pytest.mark.parametrize("source", ["sacct.txt", "rest_accounting.json"])
def test_accounting_shows_a_memory_kill_and_which_elements_remain(source):
    killed = statuses(source)["memory"]
    assert (killed.cause, killed.usage.peak_memory) == ("out_of_memory", 119767040)
    elements = identity.in_accounting(JobHandle("slurm", "17"), identity.index(records(source)))
    assert sorted(elements) == ["17_0", "17_1", "17_2", "17_4"]


def test_memory_kill_is_read_from_stderr_unless_it_was_an_earlier_start():
    killed, said = statuses("squeue.txt")["memory"], recorded("memory_kill.txt")
    assert states.explain(killed, said).cause == "out_of_memory"
    assert (
        states.explain(killed, f"{said}*** JOB 7 ON c1 CANCELLED AT 12:00 DUE TO JOB REQUEUE ***\n").cause == "signal"
    )


@pytest.mark.parametrize(
    ("per_job", "per_node", "expected"),
    [
        ("gres/gpu:h100:3", "", "h100:3"),
        ("gres:gpu:3", "", 3),
        ("gres/gpu=3", "", 3),
        ("", "gres/nic:1,gres/gpu:1g.5gb", "1g.5gb:2"),
        ("", "gpu:2080:2", "2080:4"),
        ("", "gres/gpu", 2),
        ("", "gres/gpumem:4", None),
    ],
)
def test_gpus_that_accounting_does_not_track_are_read_from_the_request(per_job, per_node, expected):
    assert parse_tres("cpu=2,node=2", per_job, per_node).arguments().get("gpus") == expected


def test_answer_that_is_cut_short_is_an_outage():
    with pytest.raises(Outage):
        cli_output.queue_records(QUEUE, recorded("squeue.txt")[:-40])


@pytest.mark.parametrize(
    ("state", "ended", "expected"),
    [
        ("CANCELLED+", 5, ("cancelled", "removed")),
        ("OUT_OF_ME+", 5, ("failed", "out_of_memory")),
        ("BOOT_FAIL", 5, ("failed", "node_failure")),
        ("PREEMPTED", 5, ("failed", "preempted")),
        ("DEADLINE", 5, ("failed", "unknown")),
        ("COMPLETING", 5, ("running", None)),
        ("INVENTED", 5, ("failed", "unknown")),
        ("INVENTED", None, ("held", None)),
    ],
)
def test_rare_and_unknown_states_are_never_a_success(state, ended, expected):
    status = states.status_of(Record("1", state, exit_code=0, ended=ended), "1", NOW)
    assert (status.state, status.cause) == expected


def test_accounting_without_keys_is_matched_by_submit_time_through_requeues():
    handle = JobHandle("slurm", "7", key=new_key(None, Owner(), 1), submitted_at=1000)
    older, first = Record("7", "COMPLETED", submitted=10), Record("7", "REQUEUED", submitted=1001)
    again, newer = Record("7", "FAILED", submitted=5000), Record("7", "COMPLETED", submitted=9000)
    assert identity.in_accounting(handle, identity.index([newer, older, again, first])) == {"7": again}
    assert identity.in_accounting(handle, identity.index([older, replace(first, submit_line="sbatch theirs")])) == {}


def test_elements_of_one_array_share_a_search_and_a_reused_id_does_not():
    ours, theirs = (new_key(None, Owner(), attempt) for attempt in (1, 2))
    queue = [Record(f"7_{number}", "RUNNING", comment=ours) for number in range(50)]
    handles = [JobHandle("slurm", f"7_{number}", key=ours) for number in range(50)]
    handles.append(JobHandle("slurm", "7_0", key=theirs))
    searched = []

    def find(handle, index):
        searched.append(handle.key)
        return identity.in_queue(handle, index)

    found = map(identity.selected, handles, identity.submissions(handles, queue, find))
    assert list(found) == [*({record.job_id: record} for record in queue), {}]
    assert searched == [ours, theirs]


@pytest.mark.parametrize(
    ("said", "kind", "permanent"),
    [
        ("Invalid qos specification", SubmitRefused, True),
        ("Required partition not available (inactive or drain)", SubmitRefused, False),
        ("Unable to contact slurm controller (connect failure)", SubmitRefused, False),
        ("Resource temporarily unavailable", QueueFull, False),
        ("Socket timed out on send/recv operation", Outage, None),
        ("Protocol authentication error", AccessDenied, None),
    ],
)
def test_refusal_says_what_the_caller_should_do(said, kind, permanent):
    error = cli_output.refusal(f"sbatch: error: Batch job submission failed: {said}")
    assert (type(error), getattr(error, "permanent", None)) == (kind, permanent)
    assert said in str(error)


@pytest.mark.parametrize("count", [0, 500, 1001])
def test_long_table_gives_each_wanted_row_once(count):
    text = "".join(f"{job}~=~\nline {job}~=~(null)~=~\n" for job in range(count))
    rows = cli_output.Table(("id", "comment", "node"), "~=~").rows(text, lambda job: job != "499")
    assert list(rows) == [{"id": str(n), "comment": f"\nline {n}", "node": ""} for n in range(count) if n != 499]
