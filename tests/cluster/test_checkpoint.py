"""Chains of real jobs."""

import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from airflow.sdk import task

from airflow_provider_batch import InvalidInput, JobFailed, SlurmJobOperator
from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._model.checkpoint import Link
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import checkpoints
from tests.cluster import checkpointed
from tests.testbed.backend import on
from tests.testbed.in_worker import Run
from tests.testbed.waiting import wait_for

# The warning comes 2 s after the start.
SOON = {"walltime": "1m", "checkpoint": {"before": "58s"}}
# Each link replaces the file of the one before, and the third returns what it finds.
TRAIN = """
import json, os, pathlib, signal, sys, time
state, link = pathlib.Path(os.environ["BATCH_CHECKPOINT_DIR"]), os.environ["BATCH_CONTINUATION"]
found = sorted(each.name for each in state.iterdir())
def save(*_):
    for name in found:
        (state / name).unlink()
    (state / "".join([*found, link])).touch()
    sys.exit(85)
if link == os.environ.get("LAST", "2"):
    pathlib.Path("model").write_text(link)
    pathlib.Path(os.environ["BATCH_RESULT"]).write_text(json.dumps(found))
else:
    signal.signal(getattr(signal, os.environ.get("WARNING", "SIGUSR1")), save)
    print("waiting in link", link, flush=True)
    time.sleep(100)
"""
COMMAND = {"env": {"TRAIN": TRAIN}, "command": 'echo begins; python3 -c "$TRAIN"; exit $?'}


@on("local", "slurm-ssh", "slurm-rest", "htcondor")
def test_program_under_a_string_command_is_warned_and_continued(backend):
    row = Run(backend.conn_id).job("train", **COMMAND, **SOON, produces="model")
    assert (row.xcoms["result"], row.try_number) == (["01"], 1)
    assert open(row.value["path"]).read() == "2"  # noqa: SIM115
    assert row.xcoms["job"]["usage"]["wall_time"] >= 2
    assert all(f"waiting in link {link}" in row.log.text for link in "01")
    assert "failed" not in row.log.text


@on("htcondor")
def test_checkpoint_travels_with_file_transfer_and_what_was_deleted_stays_so(backend):
    run = Run(backend.connect(file_transfer=True))
    assert run.job("train", **COMMAND, **SOON).value == ["01"]
    assert run.array("items", items=["a", "b"], **COMMAND, **SOON).value == [["01"], ["01"]]
    kept = backend.directory.glob("work/jobs/**/checkpoint-*/**/[0-9]/*")
    assert [each.name for each in kept] == ["01"] * 3


@on("local", "slurm")
@pytest.mark.parametrize(
    ("name", "step"), [("USR1", 'python3 -c "$TRAIN" | cat; exit $PIPESTATUS'), ("TERM", 'exec python3 -c "$TRAIN"')]
)
def test_program_under_srun_is_warned(backend, name, step, tmp_path):
    (script := tmp_path / "job.sbatch").write_text(
        f"#!/bin/bash\n#SBATCH -t 1\ntrap : EXIT\nsrun bash -c '{step}'\nexit $?\n"
    )
    given = {
        "env": {"TRAIN": TRAIN, "LAST": 1, "WARNING": f"SIG{name}"},
        "checkpoint": {"before": "58s", "signal": name},
    }
    assert Run(backend.conn_id).job("train", operator=SlurmJobOperator, local_script=str(script), **given).value == [
        "0"
    ]


@on("local", "slurm")
def test_functions_items_and_nodes_are_continued(backend):
    run = Run(backend.conn_id, **SOON)
    assert run.call(task.batch(), checkpointed.until_warned).value == ["0", "1"]
    assert run.call(task.batch_array(), checkpointed.item, [1, 2]).value == [["0"], ["0", "1"]]
    tree = run.tree("tree", root=checkpointed.root, node_retries=0)
    assert (tree.value, {each["retries"] for each in tree.xcoms["statistics"].values()}) == ([["0", "1"]], {0})


@on("local", "htcondor")
def test_job_that_is_killed_for_its_time_is_continued_only_if_it_has_saved(backend):
    """On HTCondor with file transfer, where a kill would bring nothing back."""
    run = Run(backend.connect(**{"file_transfer": True} if backend.site else {}))
    command = '[ -e "$BATCH_CHECKPOINT_DIR/saved" ] || { sleep 0.1; touch "$BATCH_CHECKPOINT_DIR/saved"; }; sleep 100'
    with pytest.raises(JobFailed, match=r"changed nothing in its checkpoint directory.*ran out of time"):
        run.job(
            "train",
            command,
            walltime="8s" if backend.site else "2s",
            checkpoint={"before": "7s" if backend.site else "1s"},
        )
    assert run.rows["train"].log.text.count("Submitted") == 2


@on("local", "htcondor")
def test_retry_goes_on_from_what_the_failed_job_saved(backend):
    run = Run(backend.connect(**{"file_transfer": True} if backend.site else {}), retries=1)
    command = 'cd "$BATCH_CHECKPOINT_DIR"; sleep 0.1; echo -n 1 >> n; cp n "$BATCH_RESULT"; [ $(<n) = 11 ]'
    with pytest.raises(JobFailed, match="exit code 1"):
        run.job("train", command, checkpoint=True)
    assert run.rows["train"].run().value == 11
    with pytest.raises(JobFailed, match="exit code 1"):  # after a success it starts empty
        run.rows["train"].clear()


def interrupted(backend, interrupt, run_task):
    """The result of a task whose first job is interrupted once it has printed."""
    with ThreadPoolExecutor() as pool:
        row = pool.submit(run_task)
        wait_for(lambda: any("waiting" in each.read_text() for each in backend.directory.glob("work/**/stdout")), 120)
        interrupt(backend.hook.jobs()[0]["job_id"])
        return row.result()


@on("slurm")
@pytest.mark.parametrize(("partition", "submissions"), [("requeue", 1), ("cancel", 2)])
def test_preempted_job_saves_and_a_requeue_is_its_next_link(backend, partition, submissions):
    if partition == "requeue" and backend.site.slurm_release < (23, 2):
        pytest.skip("this Slurm does not requeue a job that exits in its grace time")

    def preempt(job_id):
        backend.site.preempt(job_id)
        if partition == "requeue":
            backend.site.skip_requeue_delay(job_id)

    given = {**COMMAND, "env": {"TRAIN": TRAIN, "LAST": 1}, "partition": partition, "checkpoint": True}
    row = interrupted(backend, preempt, lambda: Run(backend.conn_id).job("train", **given))
    assert (row.value, row.log.text.count("Submitted")) == (["0"], submissions)


@on("slurm")
def test_function_saves_on_a_site_whose_only_warning_is_term(backend):
    def run():
        return Run(backend.conn_id).call(
            task.batch(partition="cancel", checkpoint=True), checkpointed.saves_when_warned
        )

    with backend.site.slurm_conf(PreemptParameters=None):
        assert interrupted(backend, backend.site.preempt, run).value == "saved"


@on("htcondor")
@pytest.mark.parametrize("file_transfer", [False, True])
def test_evicted_job_saves_and_starts_again_from_there(backend, file_transfer):
    def evict(job_id):
        backend.site.user("condor_vacate_job", job_id)
        wait_for(lambda: backend.site.user("condor_reschedule") and not backend.hook.jobs(), 120, interval=2)

    given = {**COMMAND, "env": {"TRAIN": TRAIN, "LAST": 1}, "checkpoint": True}
    row = interrupted(backend, evict, lambda: Run(backend.connect(file_transfer=file_transfer)).job("train", **given))
    assert (row.value, row.log.text.count("Submitted")) == (["0"], 1)


@on("slurm")
def test_signal_option_reaches_the_program_of_a_command(backend):
    gate = backend.gate()
    program = "import signal, sys, time; signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))"
    program += f"; open({str(gate.opened)!r}, 'w'); time.sleep(100)"
    handle = backend.submit(f'python3 -c "{program}"; exit $?', options={"signal": "B:USR1@45"}, walltime="10m")
    wait_for(gate.opened.exists, timeout=60)
    backend.site.user("scancel", "--batch", "--signal=USR1", handle["job_id"])
    assert backend.hook.wait([handle], timeout=60)[0].state == "succeeded"


@on("local")
def test_what_cannot_work_is_refused_before_anything_is_submitted(backend, tmp_path):
    with pytest.raises(InvalidInput, match="needs its task"):
        backend.submit("true", checkpoint=True)
    for line, words in [("-t 1", "and the walltime 60 s"), ("--array=1-2", "Use BatchArrayOperator")]:
        (script := tmp_path / "job.sbatch").write_text(f"#!/bin/bash\n#SBATCH {line}\ntrue\n")
        with pytest.raises(InvalidInput, match=words):
            Run(backend.conn_id).job("job", operator=SlurmJobOperator, local_script=str(script), checkpoint=True)
    assert not list(backend.directory.glob("work/**/started"))


@on("local")
def test_checkpoint_is_sent_where_no_hard_link_can_be_made(backend, tmp_path):
    async def send(home):
        async with Site(load_settings(backend.conn_id)) as site:
            await checkpoints.send(site, {str(tmp_path / "job"): Link(home)})

    (tmp_path / "job/.batch").mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        Path(home, "0").mkdir()
        Path(home, "0/state").write_text("saved")
        asyncio.run(send(home))
    assert (tmp_path / "job/.batch/checkpoint.in/state").read_text() == "saved"
