"""What every scheduler and client must do. Jobs are submitted together and awaited together, to keep this quick."""

import json
import random
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_provider_batch import BatchHook, InvalidInput, JobSpec, SubmitRefused
from tests.testbed.backend import on

AWKWARD = [
    "",
    " ",
    "it's",
    'say "hi"',
    "$(date)",
    "`id`",
    "$$(X)",
    "${HOME}",
    "a\nb\n",
    "\\",
    "%j",
    "é☃",
    "-n",
    "a,b;c",
]
SHOW_ARGV = "import json, os, sys; json.dump([sys.argv[1:], dict(os.environ)], open(os.environ['BATCH_RESULT'], 'w'))"


def test_connection_names_the_scheduler_and_work_dir(backend):
    ok, message = backend.hook.test_connection()
    assert ok, message
    assert str(backend.directory / "work") in message


def test_outcomes_are_told_apart(backend):
    commands = {
        "success": """echo out; echo err >&2; echo '{"a": [1, null]}' > "$BATCH_RESULT" """,
        "no result": "true",
        "exit": "echo broken >&2; exit 3",
        "high exit": "exit 137",
        "signal": "kill -9 $$",
        "not json": 'echo oops > "$BATCH_RESULT"',
        "no program": ["no-such-program"],
    }
    handles = json.loads(json.dumps([backend.submit(command) for command in commands.values()]))
    ended = dict(zip(commands, backend.hook.wait(handles, timeout=180), strict=True))

    assert {name: (each.state, each.cause, each.exit_code, each.signal) for name, each in ended.items()} == {
        "success": ("succeeded", None, 0, None),
        "no result": ("succeeded", None, 0, None),
        "exit": ("failed", "exit", 3, None),
        "high exit": ("failed", "exit", 137, None),
        "signal": ("failed", "signal", None, 9),
        "not json": ("failed", "unknown", 0, None),
        "no program": ("failed", "exit", 127, None),
    }
    success = ended["success"]
    assert (success.result, ended["no result"].result) == ({"a": [1, None]}, None)
    assert "is not JSON" in ended["not json"].reason
    assert (Path(success.stdout).read_text(), Path(success.stderr).read_text()) == ("out\n", "err\n")
    assert len({each.directory for each in ended.values()}) == len(ended)

    usage = json.loads(Path(success.directory, ".batch/watch.json").read_text())["status"]["usage"]
    assert usage.keys() >= {"cpu_time", "wall_time", "queue_time", "node"}
    by_id = backend.hook.status([ended["exit"].job_id, success.job_id])
    assert [(each.state, each.exit_code) for each in by_id] == [("failed", 3), ("succeeded", 0)]


def test_users_text_arrives_as_written_and_the_workers_variables_do_not(backend, monkeypatch):
    monkeypatch.setenv("WORKER_SECRET", "hunter2")
    rng = random.Random(7)
    words = AWKWARD + ["".join(rng.choices("".join(AWKWARD), k=rng.randrange(30))) for _ in range(100)]
    env = {f"V{number}": word for number, word in enumerate(words)}
    cwd = backend.directory / "it's a $(dir) 100%j é"
    cwd.mkdir()
    hook = BatchHook(backend.connect(work_dir=str(backend.directory / "work 'dir' $(x) %j é")))

    command = ["/usr/bin/python3", "-c", SHOW_ARGV, *words]
    handle = backend.submit(command, hook=hook, env=env, cwd=str(cwd), setup='export FROM_SETUP="$V2"')
    [status] = hook.wait([handle], timeout=180)

    argv, seen = status.result
    assert argv == words
    assert {name: seen[name] for name in env} == env
    assert (seen["PWD"], seen["FROM_SETUP"]) == (str(cwd), "it's")
    assert "hunter2" not in json.dumps(seen)


def test_job_does_not_run_when_its_cwd_or_setup_fails(backend):
    ran = backend.directory / "ran"
    with pytest.raises(InvalidInput, match="cwd /no/such/dir is not a directory"):
        backend.submit(f"touch {ran}", cwd="/no/such/dir")
    status = backend.run(f"touch {ran}", setup="(exit 4)")
    assert (status.state, status.exit_code) == ("failed", 4)
    assert not ran.exists()


def test_running_job_shows_its_request_and_can_be_cancelled(backend):
    gate = backend.gate()
    handle = backend.submit(gate.command, cpus=2, memory="0.5 GB", walltime="90m")
    requested = backend.wait_state(handle, "running").requested
    assert (requested.cpus, requested.memory, requested.walltime) == (2, 512, timedelta(minutes=90))

    results = backend.hook.cancel([handle, "999999", "not an id; true"])
    assert [result.ok for result in results] == [True, True, False]
    [status] = backend.hook.wait([handle], timeout=120)
    assert (status.state, status.cause) == ("cancelled", "removed")
    assert backend.hook.cancel([handle])[0].ok


def test_unknown_job_is_lost_and_never_a_success(backend):
    assert [status.state for status in backend.hook.status(["999999", "nonsense"])] == ["lost", "lost"]


def test_job_with_our_id_and_another_key_is_neither_read_nor_cancelled(backend):
    gate = backend.gate()
    handle = backend.submit(gate.command)
    gate.wait_started()
    earlier = {**handle, "key": handle["key"][:-12] + "0" * 12, "submitted_at": handle["submitted_at"] - 86400}

    assert backend.hook.status([earlier])[0].state == "lost"
    assert backend.hook.cancel([earlier])[0].ok
    gate.open()
    assert backend.hook.wait([handle], timeout=120)[0].state == "succeeded"


def test_request_above_the_limits_is_clamped_with_a_warning(backend, capfd):
    hook = BatchHook(backend.connect(limits={"memory": "300M"}, defaults={"cpus": 2, "memory": "100M"}))
    handle = backend.submit(backend.gate().command, hook=hook, memory="1G")
    requested = backend.wait_state(handle, "running").requested
    assert (requested.memory, requested.cpus) == (300, 2)
    assert "memory of 1G is above the connection's limit; asking for 300M" in capfd.readouterr().out


@on("slurm", "slurm-ssh")
def test_unknown_partition_is_refused_at_once_and_leaves_no_job(backend):
    before = set(backend.site.live_jobs("slurm"))
    with pytest.raises(SubmitRefused, match="partition") as refusal:
        backend.hook.submit(JobSpec(command="true", partition="nope"))
    assert refusal.value.permanent
    assert set(backend.site.live_jobs("slurm")) <= before
