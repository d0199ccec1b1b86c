"""Jobs in an image, under a real Apptainer."""

import shlex
from pathlib import Path

import pytest
from airflow.sdk import task

from airflow_provider_batch import BatchHook, JobSpec, cluster_file
from airflow_provider_batch._staging import containers
from tests.cluster import staged_jobs
from tests.cluster.test_checkpoint import COMMAND, SOON
from tests.cluster.tree import piloted
from tests.testbed import apptainer, machine
from tests.testbed.backend import on
from tests.testbed.functions import as_job
from tests.testbed.in_worker import Run
from tests.testbed.skipping import skip_if_unavailable
from tests.testbed.trees import Tree, array, tree
from tests.testbed.waiting import wait_for

IMAGE = str(apptainer.IMAGE)
# The local backend runs as root here, whose capabilities a machine may have cut.
RUNTIME = f"{apptainer.PROGRAM} exec --userns"
AWKWARD = 'it\'s $(date) `id` "é"\nnext'


@pytest.fixture(scope="module", autouse=True)
def pool_with_apptainer(site):
    def offers_containers():
        return site.user("condor_status", "-af", "HasSingularity").stdout.startswith("true")

    with skip_if_unavailable():
        apptainer.install(site)
    if site.has_htcondor and not offers_containers():  # a machine looks for a runtime only when it starts
        site.path("/etc/condor/config.d/60-apptainer").write_text(f"SINGULARITY = {apptainer.PROGRAM}\n")
        site.root("condor_restart", "-fast", "-startd")
        wait_for(offers_containers, timeout=120, what="the pool to offer containers")


@pytest.fixture
def hook(backend):
    """HTCondor gets no command, and so uses its container universe."""
    runtime = None if backend.kind == "htcondor" else RUNTIME
    return BatchHook(backend.connect(container_command=runtime, work_dir=str(backend.directory / "a, b:c")))


@pytest.fixture
def given(tmp_path):
    (tmp_path / "word").write_text("sent")
    return {"container": IMAGE, "inputs": {tmp_path / "word": "in/"}}


@on("local", "slurm", "htcondor")
def test_commands_and_functions_run_in_the_image_and_end_as_they_would_outside(backend, hook, given, tmp_path):
    show = '[ -e /in-image ] && printf "%s|" "$FROM_IMAGE" "$CONTESTED" "$SET_UP" "$(<in/word)" > shown'
    variables = {"env": {"CONTESTED": AWKWARD}, "setup": "[ -e /in-image ] && export SET_UP=in || export SET_UP=out"}
    jobs = [
        {"command": show, "outputs": {tmp_path / "shown": "shown"}, **variables},
        {**as_job(staged_jobs.look, "/in-image"), "outputs": {tmp_path / "copy": "copy"}},
        {"command": ["sh", "-c", 'printf %s "$0"; exit 137', AWKWARD]},
        {"command": "kill -9 $$"},
    ]
    handles = [backend.submit(hook=hook, **job, **given) for job in jobs]
    command, function, exited, killed = hook.wait(handles, timeout=180)

    assert command.state == "succeeded", command
    set_up = "in" if backend.kind == "htcondor" else "out"
    assert (tmp_path / "shown").read_text().split("|") == ["image", AWKWARD, set_up, "sent", ""]
    assert (function.result, (tmp_path / "copy").read_text()) == (True, "sent")
    assert (exited.exit_code, Path(exited.directory, "stdout").read_text()) == (137, AWKWARD)
    assert (killed.state, killed.cause, killed.signal) == ("failed", "signal", 9)


@on("local", "htcondor")
def test_arrays_and_trees_run_in_the_image(backend, hook, given):
    command = '[ -e /in-image ] && echo "\\"$BATCH_ITEM $(<in/word)\\"" > "$BATCH_RESULT"'
    assert Tree(hook.conn_id, array(command, "ab", given)).drive().state.result == ["a sent", "b sent"]
    *leaves, temp_dir = Tree(hook.conn_id, tree(staged_jobs.split, "/in-image", spec=given)).drive().state.result
    assert leaves == [["sent", True]] * 2
    assert "needs storage shared" in temp_dir if backend.kind == "htcondor" else temp_dir is True


@on("slurm")
def test_script_keeps_its_arguments_and_directory_and_hears_a_cancel(backend, hook):
    script = backend.directory / "job.sbatch"
    script.write_text(
        "#!/bin/bash\n#SBATCH --time=5\n"
        "trap 'echo told > heard; exit' TERM\n"
        '[ -e /in-image ] && echo "$1 $FROM_IMAGE $PATH" > seen\n'
        "while :; do sleep 300 & wait; done\n"  # Slurm may signal the child first
    )
    handle = backend.submit(hook=hook, script=str(script), args=["a b"], env={"PATH": "/bin"}, container=IMAGE)
    seen = backend.directory / "seen"
    wait_for(lambda: seen.exists() and seen.read_text() == "a b image /bin\n")
    hook.cancel([handle])
    wait_for((backend.directory / "heard").exists)


@on("local")
def test_gpus_are_passed_only_when_asked_for(backend):
    hook = BatchHook(backend.connect(container_command=shlex.join(["printf", "%s\\n"])))
    handles = [backend.submit("true", hook=hook, container=IMAGE, gpus=gpus) for gpus in (1, 0, None)]
    options = [Path(status.directory, "stdout").read_text().split() for status in hook.wait(handles, timeout=60)]
    assert ["--nv" in each for each in options] == [True, False, False]
    assert "--mount" not in options[0]  # which Singularity lacks before 3.9


@pytest.mark.parametrize(("devices", "flag"), [("kfd", "--rocm"), ("nvidiactl", "--nv"), ("kfd nvidiactl", "--nv")])
def test_gpu_flag_is_that_of_the_nodes_devices(devices, flag):
    entering = containers.entering(JobSpec(command="true", container="/image", gpus=1), "echo", ())
    script = f"mount -t tmpfs tmpfs /dev && (cd /dev && touch {devices}) || exit; {entering}"
    options = machine.run("unshare", "--mount", "bash", "-c", script).stdout.split()
    assert {"--nv", "--rocm"} & set(options) == {flag}


@on("local", "htcondor")
def test_files_of_references_can_be_read_in_the_image(backend, hook):
    paths = [backend.directory / name for name in ("a, b:c.txt", "new\nline", *(f"many/{each}" for each in range(60)))]
    (backend.directory / "many").mkdir()
    for path in paths:
        path.write_text("1")
    few, many = (list(map(cluster_file, each)) for each in (paths[:2], paths[2:]))
    count = ["bash", "-c", '[ -e /in-image ] && for each; do printf %s "$(<"$each")"; done > out', "-"]
    jobs = [{"command": [*count, each], "container": cluster_file(IMAGE), "produces": "out"} for each in (few, many)]
    statuses = hook.wait([backend.submit(hook=hook, **job) for job in jobs], timeout=180)
    assert [Path(each.result["path"]).read_text() for each in statuses] == ["11", "1" * 60]


@on("local", "slurm", "htcondor")
def test_warning_reaches_the_program_in_the_image_and_its_checkpoint_lasts(hook):
    assert Run(hook.conn_id).job("train", **COMMAND, **SOON, container=IMAGE).value == ["01"]


@on("local", "slurm", "htcondor")
def test_items_of_a_pilot_run_in_the_image_and_see_the_files_that_they_are_given(backend, hook):
    (file := backend.directory / "given").write_text("7")
    run = Run(hook.conn_id, container=IMAGE, pilots=1)
    command = '[ -e /in-image ] && cat "$BATCH_ITEM" > "$BATCH_RESULT"'
    assert run.array("commands", command, [cluster_file(file)] * 2).value == [7, 7]
    assert run.call(task.batch_array(), piloted.exists, ["/in-image", "/nowhere"]).value == [True, False]
