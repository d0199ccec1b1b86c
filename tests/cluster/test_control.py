"""Finding, holding, releasing and resubmitting jobs through the hook, on real schedulers."""

import asyncio
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from airflow_provider_batch import BatchHook, InvalidInput, JobSpec
from airflow_provider_batch._airflow.connections import load_settings, settings_of
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.ledger import MemoryStore
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._site.site import Site
from tests.testbed.backend import on

LOG = logging.getLogger("control")
EACH_SCHEDULER = on("local", "slurm-ssh", "htcondor")


def fails_once(marker, then='echo 7 > "$BATCH_RESULT"'):
    return f"mkdir {marker} 2>/dev/null && exit 3; {then}"


def ids(handles):
    return [handle["job_id"] for handle in handles]


class Task:
    """The tries of one task instance, as an operator drives them."""

    def __init__(self, backend, command, owner):
        self._conn_id, self._spec, self._owner = backend.conn_id, JobSpec(command=command), owner
        self._store = MemoryStore()

    def _in_try(self, number, work, max_tries=5):
        async def run():
            async with Site(load_settings(self._conn_id)) as site:
                this = Try(self._owner, number, max_tries)
                return await work(site, JobRun(site, self._spec, this, self._store, LOG, settings_of))

        return asyncio.run(run())

    def start(self, number, **options):
        return self._in_try(number, lambda site, run: run.start(), **options).to_json()

    def finish(self, number):
        async def finish(site, run):
            return await run.finish(await watch(site, await run.start(), self._spec.rules, LOG))

        outcome, delivery = self._in_try(number, finish)
        return replace(outcome.status, result=delivery.value)

    def stop(self, number):
        self._in_try(number, lambda site, run: run.stop("the task was stopped"))


@EACH_SCHEDULER
def test_held_job_is_edited_within_the_limits_and_its_waiter_follows(backend, capfd):
    hook, gate = BatchHook(backend.connect(limits={"memory": "600M"})), backend.gate()
    script = backend.directory / "held.sbatch"
    script.write_text(f"#!/bin/sh\n#SBATCH --hold\n{gate.command}\n")
    held = {"command": gate.command, "options": {"hold": True}} if backend.site else {"script": str(script)}
    edited, released = (backend.submit(memory="100M", **held) for _ in range(2))
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(hook.wait, [edited], timeout=120)
        try:
            results = hook.resubmit([edited["job_id"], "999999", "no id"], memory="1G", cpus=2)
            assert [(each.ok, each.handle and each.handle["job_id"]) for each in results] == [
                (True, edited["job_id"]),
                (False, "999999"),
                (False, None),
            ], results
            warning = "memory of 1G is above the connection's limit; asking for 600M"
            assert warning in results[0].detail
            assert warning in capfd.readouterr().out
            assert [each.ok for each in hook.release(["no id", released, "999999"])] == [False, True, False]
            requested = backend.wait_state(edited, "running").requested
            assert (requested.memory, requested.cpus) == (600, 2)
            [running], [no_dag] = hook.resubmit([edited]), hook.resubmit([edited], dag_nodes=["A"])
            assert (running.ok, f"job {running.job_id} is running" in running.detail) == (False, True)
            assert (no_dag.ok, "dag_nodes is only for" in no_dag.detail) == (False, True)

            backend.wait_state(released, "running")
            holds = hook.hold([released["job_id"], "999999"], reason="pause")
            assert [each.ok for each in holds] == [backend.site is not None, False]  # no local job can be stopped
            if backend.site:
                assert backend.wait_state(released, "held").hold == "person"
        finally:
            gate.open()
    assert waiting.result()[0].state == "succeeded"


@EACH_SCHEDULER
def test_failed_job_is_found_and_two_resubmits_make_one_job(backend):
    hook, gate = backend.hook, backend.gate()
    failing = backend.submit(fails_once(backend.directory / "once", f'{gate.command}; echo 7 > "$BATCH_RESULT"'))
    hook.wait([backend.submit("true")], timeout=120)
    backend.wait_state(failing, "failed")
    assert hook.jobs(failed=True) == [failing]

    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(hook.resubmit, [job], memory="256M") for job in (failing, failing["job_id"])]
    [first], [second] = (call.result() for call in calls)
    assert (first.ok, second.ok, first.handle) == (True, True, second.handle), (first, second)
    assert backend.wait_state(first.handle, "running").requested.memory == 256
    assert first.handle in hook.jobs()
    assert hook.jobs(failed=True) == []
    gate.open()
    [status] = hook.wait([failing], timeout=120)
    assert (status.state, status.result, status.directory) == ("succeeded", 7, first.handle["directory"])
    assert gate.starts == 1


@on("local", "slurm")
def test_only_the_failed_elements_of_an_array_script_run_again(backend):
    script, runs = backend.directory / "array.sbatch", backend.directory / "runs"
    script.write_text(
        f"#!/bin/sh\n#SBATCH --array=0-2%2\ni=$SLURM_ARRAY_TASK_ID; echo $i >> {runs}\n"
        f'[ $i = 1 ] && mkdir {backend.directory}/once && exit 3\necho $i > "$BATCH_RESULT"\n'
    )
    handle = backend.submit(local_script=str(script))
    assert backend.hook.wait([handle], timeout=120)[0].exit_code == 3
    script.unlink()
    assert "it succeeded" in backend.hook.resubmit([f"{handle['job_id']}_0"])[0].detail
    [result] = backend.hook.resubmit([handle["job_id"]])
    assert "the 1 of its 3 jobs" in result.detail
    assert backend.hook.wait([handle], timeout=120)[0].result == [0, 1, 2]
    assert sorted(runs.read_text().split()) == ["0", "1", "1", "2"]
    assert json.loads(Path(result.handle["directory"], ".batch/job.json").read_text())["spec"]["options"] == {
        "array": "1%2"
    }


@on("local")
def test_submit_file_runs_again_only_as_a_whole_and_says_so(backend):
    cluster = backend.directory / "two.sub"
    cluster.write_text("""executable = /bin/sh\narguments = "-c 'exit $(Process)'"\nqueue 2\n""")
    handle = backend.submit(submit_file=str(cluster))
    [status] = backend.hook.wait([handle], timeout=120)
    [one], [whole] = backend.hook.resubmit([f"{status.job_id}.1"]), backend.hook.resubmit([handle])
    assert [(each.ok, "only be queued as a whole" in each.detail) for each in (one, whole)] == [
        (False, True),
        (True, True),
    ]


@on("local", "slurm")
def test_jobs_are_found_by_dag_run_and_task_with_whole_handles(backend):
    owners = [Owner("dag", "run 1", "a"), Owner("dag", "run 1", "b", 3), Owner("dag", "run 2", "a")]
    handles = [Task(backend, backend.gate().command, owner).start(1) for owner in owners]
    try:
        of_run = backend.hook.jobs(dag_id="dag", run_id="run 1")
        assert [(each["job_id"], each["directory"]) for each in of_run] == [
            (each["job_id"], each["directory"]) for each in handles[:2]
        ]
        assert ids(backend.hook.jobs(dag_id="dag", run_id="run 1", task_id="b")) == ids(handles[1:2])
        assert BatchHook(backend.connect(deployment="other")).jobs() == []
        with pytest.raises(InvalidInput, match="dag_id and run_id together"):
            backend.hook.jobs(task_id="a")
    finally:
        backend.hook.cancel(handles)


@on("local")
def test_retry_adopts_the_resubmitted_job(backend):
    task = Task(backend, fails_once(backend.directory / "once"), Owner("dag", "run", "task"))
    task.start(1)
    assert task.finish(1).exit_code == 3
    [result] = backend.hook.resubmit(backend.hook.jobs(dag_id="dag", run_id="run", failed=True))
    status = task.finish(2)
    assert (status.state, status.result, status.directory) == ("succeeded", 7, result.handle["directory"])


@on("local")
def test_job_whose_task_has_gone_on_is_not_resubmitted(backend):
    task = Task(backend, "exit 3", Owner("dag", "run", "task"))
    first = task.start(1)
    task.finish(1)
    second = task.start(2)
    task.finish(2)
    [result] = backend.hook.resubmit([first])
    assert (result.ok, "its task has gone on" in result.detail) == (False, True)
    assert ids(backend.hook.jobs(failed=True)) == ids([second])


@on("local")
@pytest.mark.parametrize("how", ["stopped", "cleared", "cancelled by handle"])
def test_resubmitted_job_ends_with_its_task(backend, how):
    gate = backend.gate()
    task = Task(backend, fails_once(backend.directory / "once", gate.command), Owner("dag", "run", "task"))
    backend.wait_state(handle := task.start(1), "failed")
    [result] = backend.hook.resubmit([handle])
    gate.wait_started()
    if how == "stopped":
        task.stop(1)
    else:
        backend.hook.cancel([task.start(2, max_tries=6) if how == "cleared" else handle])
    assert backend.hook.wait([result.handle], timeout=60)[0].state == "cancelled"


@on("local")
def test_successor_that_was_recorded_and_never_released_is_released_by_its_waiter(backend):
    backend.wait_state(old := backend.submit("exit 3"), "failed")
    script = backend.directory / "held.sbatch"
    script.write_text("#!/bin/sh\n#SBATCH --hold\n")
    new = {**backend.submit(script=str(script)), "user_hold": False}
    assert backend.hook.status([new])[0].state == "held"
    Path(old["directory"], ".batch/successor").write_text(json.dumps({"version": 1, "handle": new}))
    assert backend.hook.wait([old], timeout=60)[0].state == "succeeded"


@on("local")
def test_outputs_are_those_of_the_resubmitted_job(backend):
    command = f"echo old > out; {fails_once(backend.directory / 'once', 'echo new > out')}"
    backend.wait_state(handle := backend.submit(command, outputs={backend.directory / "fetched": "out"}), "failed")
    backend.hook.resubmit([handle])
    assert backend.hook.wait([handle], timeout=60)[0].state == "succeeded"
    assert (backend.directory / "fetched").read_text() == "new\n"


@on("local")
def test_finished_job_of_a_tree_is_sent_to_its_row(backend):
    backend.wait_state(handle := backend.submit("exit 3"), "failed")
    [result] = backend.hook.resubmit([{**handle, "directory": f"{backend.directory}/work/trees/ab/jobs/cd"}])
    assert (result.ok, "Clear its row" in result.detail) == (False, True)


@on("local", "slurm")
def test_held_job_that_no_task_has_recorded_is_not_offered_for_release(backend):
    recorded, unrecorded = (backend.submit("true", options={"hold": True}) for _ in range(2))
    Path(unrecorded["directory"], ".batch/watch.json").unlink()
    found = ids(backend.hook.jobs())
    assert (recorded["job_id"] in found, unrecorded["job_id"] in found) == (True, False)


@on("local")
def test_files_on_the_site_do_not_choose_what_is_read_or_written_on_this_machine(backend):
    uploaded, private = backend.directory / "job.sub", backend.directory / "private.sub"
    uploaded.write_text("executable = /bin/false\nqueue\n")
    private.write_text("executable = /bin/true\nqueue\n")
    own = Path(backend.run(local_submit_file=str(uploaded)).directory, ".batch")
    (own / "job.json").write_text((own / "job.json").read_text().replace("job.sub", "private.sub"))
    notes = json.loads((own / "watch.json").read_text())
    notes["handle"]["outputs"] = {str(private): "stdout"}
    (own / "watch.json").write_text(json.dumps(notes))

    [found] = backend.hook.jobs(failed=True)
    assert "outputs" not in found
    [result] = backend.hook.resubmit([found])
    assert backend.hook.wait([result.handle], timeout=120)[0].exit_code == 1


@on("htcondor")
def test_resubmitted_job_that_nobody_watches_ends_at_its_walltime(backend):
    failed = backend.submit(fails_once(backend.directory / "once", backend.gate().command))
    backend.wait_state(failed, "failed")
    [result] = backend.hook.resubmit([failed], walltime="3s")
    assert backend.wait_state(result.handle, "failed", "cancelled").cause == "walltime"
    assert result.handle["job_id"] not in backend.site.live_jobs("htcondor")


@on("slurm")
def test_refused_edit_does_not_repeat_the_id(backend):
    held = backend.submit("true", options={"hold": True})
    [result] = backend.hook.resubmit([held], partition="none-such")
    assert (result.ok, result.detail) == (False, "Invalid partition name specified")
