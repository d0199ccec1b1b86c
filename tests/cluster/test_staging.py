"""Inputs and outputs on real schedulers, with and without a shared file system."""

import asyncio
import os
import threading
from pathlib import Path

import pytest

from airflow_provider_batch import BatchHook, InvalidInput, JobSpec
from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.ledger import MemoryStore
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.outputs import NotFetched
from airflow_provider_batch._tree import delivery
from tests.cluster import staged_jobs
from tests.testbed.backend import on
from tests.testbed.functions import as_job
from tests.testbed.trees import THIS, Transcript, Tree, array, tree
from tests.testbed.waiting import wait_for


def contents(directory):
    return {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*") if path.is_file()}


def put(directory, texts):
    for name, text in texts.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


@pytest.fixture
def worker(tmp_path):
    """A directory that no site can see."""
    put(tmp_path / "worker [1]", {"word": "sent"})
    return tmp_path / "worker [1]"


def fetch_items(array, seed):
    async def deliver(journal):
        given = (journal, seed.definition.spec, THIS.owner)
        await delivery.deliver_items(*given, await delivery.item_outputs(*given, Transcript()), Transcript())

    array.with_journal(deliver)


@on("local", "slurm-ssh")
def test_files_directories_and_globs_go_there_and_back(backend, worker):
    odd = "-é $(x) \\n\n'.txt"
    put(worker, {"tool": "#!/bin/sh\necho ran", f"data/deep/{odd}": "odd", "runs/1/a.csv": "1", "runs/2/a.csv": "2"})
    (worker / "tool").chmod(0o755)
    (worker / "data/link").symlink_to("../word")
    put(worker, {"out/tree/mine": "kept", "out/tree/link": "old"})
    status = backend.run(
        "./bin/tool > said; ln -s said alias; ln d/link d/twin",
        worker_dir=worker,
        inputs={"tool": "bin/", "data": "d", "runs/*/*.csv": "tables"},
        outputs={"out/renamed": "alias", "out/tree": "d", "out/globbed": "tables/*/a.*", "out/into/": "bin/tool"},
    )
    assert status.state == "succeeded", status
    assert contents(worker / "out") == {
        "renamed": "ran\n",
        "tree/mine": "kept",
        "tree/link": "sent",
        "tree/twin": "sent",
        f"tree/deep/{odd}": "odd",
        "globbed/1/a.csv": "1",
        "globbed/2/a.csv": "2",
        "into/tool": "#!/bin/sh\necho ran",
    }
    assert os.access(worker / "out/into/tool", os.X_OK)
    assert not list(worker.rglob(".batch*"))


@on("local")
def test_missing_files_fail_by_name_and_a_failed_job_brings_nothing(backend, worker):
    for name in ("absent", "absent*"):
        with pytest.raises(InvalidInput, match=r"The input .*/absent"):
            backend.submit("true", worker_dir=worker, inputs={name: "x"})
    assert not (backend.directory / "work/jobs").exists()

    staged = {"worker_dir": worker, "outputs": {"a": "there", "b": "absent"}}
    commands = ["touch there", "touch there; exit 3", "touch there; mkfifo absent"]
    impatient = BatchHook(backend.connect(file_wait=1))
    missing, failed, special = impatient.wait([backend.submit(each, **staged) for each in commands], timeout=60)
    assert missing.state == "failed"
    assert missing.reason.startswith(f"The output 'absent' is missing from {missing.directory}. We waited for 1 s")
    assert (failed.state, failed.cause, failed.exit_code) == ("failed", "exit", 3)
    assert "neither a file nor a directory" in special.reason
    assert os.listdir(worker) == ["word"]


@on("local")
def test_job_cannot_choose_where_its_outputs_go(backend, worker):
    status = backend.run("sed -i s/chosen/other/g .batch/job.json; touch x", worker_dir=worker, outputs={"chosen": "x"})
    assert '"other"' in Path(status.directory, ".batch/job.json").read_text()
    assert sorted(os.listdir(worker)) == ["chosen", "word"]


@on("local")
def test_retry_fetches_outputs_that_could_not_be_saved_without_running_the_job_again(backend, worker):
    (gate := backend.gate()).open()
    spec = JobSpec(command=f"{gate.command}; echo made > x", outputs={worker / "word/x": "x"})
    settings, store, log = load_settings(backend.conn_id), MemoryStore(), Transcript()

    async def run_try(number):
        async with Site(settings) as site:
            run = JobRun(site, spec, Try(THIS.owner, number, 1), store, log, None)
            await run.finish(await watch(site, await run.start(), spec.rules, log))

    with pytest.raises(NotFetched, match="could not be saved on the worker"):
        asyncio.run(run_try(1))
    (worker / "word").unlink()
    asyncio.run(run_try(2))
    assert (contents(worker), gate.starts) == ({"word/x": "made\n"}, 1)


@on("slurm")
def test_inputs_are_not_sent_again_when_a_submit_is_retried(backend, worker):
    """The first sbatch is refused, and takes the input away."""
    word, flaky = worker / "word", worker / "bin/sbatch"
    refusal = "echo 'sbatch: error: Slurm temporarily unable to accept job, sleeping and retrying' >&2; exit 1"
    put(worker, {"bin/sbatch": f'#!/bin/sh\nrm "{word}" "$0"; {refusal}\n'})
    flaky.chmod(0o755)
    hook = BatchHook(backend.connect(login_setup=f'PATH="{flaky.parent}:$PATH"', submit_retry_intervals=[0.1]))
    handle = backend.submit("true", hook=hook, inputs={word: "word"})
    assert (word.exists(), Path(handle["directory"], "word").read_text()) == (False, "sent")


@on("slurm-ssh")
def test_outage_in_the_middle_of_a_fetch_is_waited_out(backend, site, worker):
    size = 64 * 1024**2
    handle = backend.submit(f"truncate -s {size} big", outputs={worker / "big": "big"})
    ended = []
    waiter = threading.Thread(target=lambda: ended.extend(backend.hook.wait([handle], timeout=180)))
    bashrc = site.path("/home/batch/.bashrc")
    stalling = backend.directory / "tar"
    stalling.write_text(
        '#!/bin/sh\n[ "$1" = -c ] || exec /usr/bin/tar "$@"\nrm "$0"; /usr/bin/tar "$@" | head -c 5000000; sleep 300\n'
    )
    stalling.chmod(0o755)
    original = bashrc.read_text()
    try:
        bashrc.write_text(f'PATH="{backend.directory}:$PATH"\n')
        waiter.start()
        wait_for(lambda: list(worker.glob(".batch-partial-*/**/big")), timeout=120)
        with site.stopped("sshd"):
            wait_for(lambda: os.listdir(worker) == ["word"])
    finally:
        bashrc.write_text(original)
        waiter.join()
    assert (ended[0].state, (worker / "big").stat().st_size) == ("succeeded", size)


@on("local")
def test_every_item_of_an_array_gets_the_inputs_and_gives_outputs_under_its_index(backend, worker):
    staged = {"worker_dir": worker, "inputs": {"word": "in/"}, "outputs": {"out": "in/made"}}
    once = backend.directory / "once"
    command = f'if [ $BATCH_ITEM = b ] && mkdir {once}; then exit 1; fi; echo "$BATCH_ITEM $(<in/word)" > in/made'
    scan = Tree(backend.conn_id, seed := array(command, "abc", staged, retries=1))
    (worker / "word").unlink()
    assert scan.drive().state.is_done
    fetch_items(scan, seed)
    assert contents(worker / "out") == {"0/made": "a sent\n", "1/made": "b sent\n", "2/made": "c sent\n"}


@on("slurm")
def test_script_that_queues_an_array_is_staged_like_one(backend, worker):
    put(worker, {"job": "#!/bin/bash\n#SBATCH --array=3,5\ncd $BATCH_DIR; cat word > made\n"})
    staged = {"worker_dir": worker, "inputs": {"word": "."}, "outputs": {"out": "made"}}
    assert backend.run(local_script=str(worker / "job"), **staged).state == "succeeded"
    assert contents(worker / "out") == {"3/made": "sent", "5/made": "sent"}


@on("htcondor-ssh")
def test_everything_runs_on_a_pool_that_cannot_see_work_dir(backend, site, worker):
    hidden = site.user("mktemp", "-d", "-p", "/var/tmp").stdout.strip()  # HTCondor gives each job its own /var/tmp
    hook = BatchHook(backend.connect(work_dir=hidden, file_transfer=True))
    given = {"worker_dir": worker, "inputs": {"word": "in/"}}
    copy = f"[ ! -e {hidden} ] && cat in/word > copy"
    handles = [
        backend.submit(copy, hook=hook, outputs={"out/command": "copy"}, **given),
        backend.submit(hook=hook, **as_job(staged_jobs.look, hidden), outputs={"out/function": "copy"}, **given),
    ]
    scan = Tree(hook.conn_id, seed := array(copy, "ab", {**given, "outputs": {"out": "copy"}}))
    assert scan.drive().state.is_done, scan.log.text
    fetch_items(scan, seed)
    *leaves, temp_dir = Tree(hook.conn_id, tree(staged_jobs.split, hidden, spec=given)).drive().state.result

    ended = hook.wait(handles, timeout=120)
    assert [(status.state, status.result) for status in ended] == [("succeeded", None), ("succeeded", False)]
    assert contents(worker / "out") == dict.fromkeys(["command", "function", "0/copy", "1/copy"], "sent")
    assert leaves == [["sent", False]] * 2
    assert "job.temp_dir needs storage shared with the submit host" in temp_dir
    copies = {path.stat().st_ino for path in site.path(f"{hidden}/trees").rglob("word")}
    assert len(copies) == 2, "one for the array and one for the tree: none came back with a job"


@on("local", "htcondor", "htcondor-bindings")
def test_submit_file_reads_its_inputs_and_means_the_same_everywhere(backend, worker):
    head = "executable = /bin/echo\ntransfer_executable = false\narguments = $(word)\noutput = out.$(Process)\n"
    put(worker, {"items": "a\r\n\r\n  \nb\n\n", "job.sub": f"{head}queue word from items\n"})
    staged = {"worker_dir": worker, "inputs": {"items": "."}, "outputs": {"out": "out.*"}}
    assert backend.run(local_submit_file=str(worker / "job.sub"), **staged).state == "succeeded"
    assert contents(worker / "out") == {"out.0": "a\n", "out.1": "b\n"}

    put(worker, {"job.sub": f"{head}request_memory = 2GB # note\nqueue\n"})
    with pytest.raises(InvalidInput, match=r"job.sub, line 5: request_memory.* # starts a comment only at the start"):
        backend.submit(local_submit_file=str(worker / "job.sub"))
