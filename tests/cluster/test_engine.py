"""Submitting once and enforcing the policy, through the hook on real schedulers."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from airflow_provider_batch import BatchHook, InvalidInput, SubmitRefused
from airflow_provider_batch._model import policy
from tests.testbed.backend import on
from tests.testbed.waiting import printed_so_far, wait_for

TIMED_OUT = "echo 'Socket timed out on send/recv operation' >&2; exit 1"


def wrap_submit(backend, lines):
    """Put a script before the real submit command, which it finds in $real. $call counts from 1."""
    name = {"slurm": "sbatch", "htcondor": "condor_submit"}[backend.kind]
    script = backend.directory / name
    count = f"echo >> {script}.calls; call=$(wc -l < {script}.calls)"
    script.write_text(f'#!/bin/sh\nreal={shutil.which(name)}; {count}\n{lines}\nexec "$real" "$@"\n')
    script.chmod(0o755)
    backend.monkeypatch.setenv("PATH", f"{backend.directory}:{os.environ['PATH']}")
    return BatchHook(backend.connect(submit_retry_intervals=[0, 0]))


@on("slurm", "htcondor")
@pytest.mark.parametrize("first_call", ['"$real" "$@" >/dev/null', ":"], ids=["job made", "no job made"])
def test_job_whose_submit_reply_is_lost_runs_once_and_leaves_no_copy(backend, first_call):
    before, gate = set(backend.site.live_jobs(backend.kind)), backend.gate()
    gate.open()
    hook = wrap_submit(backend, f"if [ $call = 1 ]; then {first_call}; {TIMED_OUT}; fi")
    [status] = hook.wait([backend.submit(gate.command, hook=hook)], timeout=120)
    assert (status.state, gate.starts) == ("succeeded", 1)
    assert set(backend.site.live_jobs(backend.kind)) <= before


@on("slurm")
def test_final_refusal_shows_every_attempt(backend):
    hook = wrap_submit(backend, 'echo "sbatch: error: try again ($call)" >&2; exit 1')
    with pytest.raises(SubmitRefused, match=r"(?s)in 3 attempts.*\(1\).*\(2\).*\(3\)"):
        backend.submit("true", hook=hook)


@on("slurm")
def test_slurm_jobs_that_cannot_end_well_are_ended_with_their_cause(backend):
    script = backend.directory / "array.sbatch"
    script.write_text("#!/bin/sh\n#SBATCH --array=0-2\nexit $((SLURM_ARRAY_TASK_ID == 1 ? 5 : 0))\n")
    handles = [
        backend.submit("true", options={"hold": True}, held_timeout=1),
        backend.submit("true", options={"begin": "now+600"}, queue_timeout=1),
        backend.submit("python3 -c 'import time; b = b\"x\" * 2**28; time.sleep(60)'", memory="50M"),
        backend.submit(script=str(script)),
    ]
    ended = backend.hook.wait([*handles, handles[-1]["job_id"]], timeout=120)
    assert [each.cause for each in ended] == ["held_timeout", "queue_timeout", "out_of_memory", "exit", "exit"]
    assert [each.exit_code for each in ended[-2:]] == [5, 5]


@on("htcondor")
def test_htcondor_jobs_that_cannot_end_well_are_ended_with_their_cause(backend):
    cluster, hopeless = backend.directory / "three.sub", backend.directory / "hopeless.sub"
    cluster.write_text("""executable = /bin/sh\narguments = "-c 'test $(Process) != 1'"\nqueue 3\n""")
    hopeless.write_text("executable = /bin/true\nshould_transfer_files = YES\ntransfer_output_files = absent\nqueue\n")
    held = backend.submit(backend.gate().command, held_timeout=1)
    backend.site.user("condor_hold", held["job_id"])
    handles = [
        held,
        backend.submit(submit_file=str(hopeless)),
        backend.submit("sleep 300", walltime="1s"),
        backend.submit(submit_file=str(cluster)),
    ]
    ended = backend.hook.wait([*handles, handles[-1]["job_id"]], timeout=120)
    assert [each.cause for each in ended] == ["held_timeout", "held", "walltime", "exit", "exit"]
    assert ended[0].hold == "person"


@on("htcondor")
def test_htcondor_holds_and_restarts_are_bounded(backend, monkeypatch, capfd):
    monkeypatch.setattr(policy, "RELEASE_DELAYS", (0, 0))
    unreadable, restless, gate = backend.directory / "unreadable", backend.directory / "restless.sub", backend.gate()
    unreadable.touch()
    restless.write_text("executable = /bin/false\non_exit_remove = false\nqueue\n")
    sending = {"should_transfer_files": "YES", "transfer_input_files": str(unreadable), "hold": True}
    transient = backend.submit(gate.command, options=sending, held_timeout=12)
    unreadable.chmod(0)
    too_large = {"periodic_hold": "JobStatus == 2", "periodic_hold_reason": '"Job has gone over its memory limit"'}
    handles = [transient, backend.submit("sleep 300", options=too_large)]
    impatient = BatchHook(backend.connect(max_starts=1))
    restarted = backend.submit(submit_file=str(restless))
    backend.hook.release([transient])

    ended = [*backend.hook.wait(handles, timeout=150), *impatient.wait([restarted], timeout=150)]
    assert [(each.state, each.cause, each.hold) for each in ended] == [
        ("cancelled", "held_timeout", "transient"),
        ("failed", "out_of_memory", "memory"),
        ("failed", "preempted", None),
    ]
    assert capfd.readouterr().out.count("whose hold may have healed") == 2
    assert "max_starts is 1" in ended[2].reason


@on("slurm")
def test_purged_job_without_accounting_ends_by_its_exit_record_or_is_lost(backend):
    hook, site = backend.hook, backend.site
    with site.without_accounting(), site.slurm_conf(MinJobAge=2):
        recorded = [backend.submit(command) for command in ('echo 5 > "$BATCH_RESULT"', "exit 3")]
        lost, awaited = (
            backend.submit("true", options={"begin": "now+600"}, on_lost=each) for each in ("retry", "wait")
        )
        hook.cancel([lost, awaited])
        ours = {each["job_id"] for each in (*recorded, lost, awaited)}
        squeue = ("squeue", "-h", "-t", "all", "-o", "%i")
        wait_for(lambda: ours.isdisjoint(site.user(*squeue).stdout.split()), timeout=150, interval=1)

        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(hook.wait, [awaited], timeout=120)
            ended = hook.wait([*recorded, lost], timeout=120)
            assert [(each.state, each.exit_code, each.result) for each in ended] == [
                ("succeeded", 0, 5),
                ("failed", 3, None),
                ("lost", None, None),
            ]
            assert "by its own exit record" in ended[1].reason
            notes = Path(awaited["directory"], ".batch/watch.json")
            wait_for(lambda: '"state": "lost"' in notes.read_text())
            assert not waiting.done()
            [result] = hook.resubmit([awaited])
            notes = Path(result.handle["directory"], ".batch/watch.json")
            wait_for(lambda: '"state": "queued"' in notes.read_text())  # or Slurm may purge it unseen
            hook.cancel([result.handle])
        assert waiting.result()[0].directory == result.handle["directory"]


@on("slurm-ssh")
def test_job_outlives_an_ssh_outage_and_its_output_is_copied_live(backend, capfd):
    gate = backend.gate()
    handle = backend.submit(f"echo early; {gate.command}")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(backend.hook.wait, [handle], timeout=120)
        wait_for(lambda: "[stdout] early" in printed_so_far())
        with backend.site.stopped("sshd"):
            wait_for(lambda: "The site does not answer" in printed_so_far())
            gate.open()
    assert (waiting.result()[0].state, gate.starts) == ("succeeded", 1)


@on("local")
def test_output_and_result_beyond_their_limits(backend, capfd):
    status = backend.run('seq 400000; head -c 17M /dev/zero > "$BATCH_RESULT"')
    log = capfd.readouterr().out
    assert f"{status.stdout} has 2.6M in all" in log
    assert [f"[stdout] {line}\n" in log for line in (2, 300000, 399999)] == [True, False, True]
    assert (status.state, "limit is 16M" in status.reason) == ("failed", True)


@on("local")
def test_missing_script_and_another_work_dir_are_refused(backend):
    with pytest.raises(InvalidInput, match=r"/no/such\.sbatch is not a readable file"):
        backend.submit(script="/no/such.sbatch")
    handle = backend.submit("true")
    os.unlink(handle["marker"])
    assert backend.hook.wait([handle], timeout=60)[0].state == "succeeded"
    os.unlink(f"{handle['directory']}/.batch/job.json")
    with pytest.raises(InvalidInput, match="another work_dir"):
        backend.hook.wait([handle], timeout=60)
