"""What every scheduler must do. Jobs are submitted together and awaited together, to keep this quick."""

from __future__ import annotations

import json
import random
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._model import conn_types
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch.hooks.batch import BatchHook
from airflow_provider_batch.operators.array import BatchArrayOperator
from airflow_provider_batch.testing._backend import Backend
from airflow_provider_batch.testing._task import run_task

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


class SchedulerContract:
    """
    The tests that every scheduler must pass, for pytest. They run some twenty small jobs.

    Subclass it under a name that starts with ``Test``, and give it a fixture ``backend`` that yields a ``Backend``.
    The site must be able to run a job with 2 CPUs, 512 MB and 90 minutes, and its nodes need ``/usr/bin/python3``.
    """

    def test_connection_names_the_scheduler_and_work_dir(self, backend: Backend) -> None:
        ok, message = backend.hook.test_connection()
        assert ok, message
        assert str(backend.directory / "work") in message

    def test_outcomes_are_told_apart(self, backend: Backend) -> None:
        commands = {
            "success": """echo out; echo err >&2; echo '{"a": [1, null]}' > "$BATCH_RESULT" """,
            "no result": "true",
            "exit": "echo broken >&2; exit 3",
            "high exit": "exit 137",
            "exit 99": "exit 99",  # some schedulers take such a code for an order
            "exit 100": "exit 100",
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
            "exit 99": ("failed", "exit", 99, None),
            "exit 100": ("failed", "exit", 100, None),
            "signal": ("failed", "signal", None, 9),
            "not json": ("failed", "unknown", 0, None),
            "no program": ("failed", "exit", 127, None),
        }
        success = ended["success"]
        assert (success.result, ended["no result"].result) == ({"a": [1, None]}, None)
        assert "is not JSON" in ended["not json"].reason
        assert (Path(str(success.stdout)).read_text(), Path(str(success.stderr)).read_text()) == ("out\n", "err\n")
        assert len({each.directory for each in ended.values()}) == len(ended)

        usage = json.loads(Path(str(success.directory), ".batch/watch.json").read_text())["status"]["usage"]
        assert usage.keys() >= {"cpu_time", "wall_time", "queue_time", "node"}
        by_id = backend.hook.status([ended["exit"].job_id, success.job_id])
        assert [(each.state, each.exit_code) for each in by_id] == [("failed", 3), ("succeeded", 0)]

    def test_users_text_arrives_as_written_and_the_workers_variables_do_not(
        self, backend: Backend, monkeypatch: pytest.MonkeyPatch
    ) -> None:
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

    def test_job_does_not_run_when_its_cwd_or_setup_fails(self, backend: Backend) -> None:
        ran = backend.directory / "ran"
        with pytest.raises(InvalidInput, match="cwd /no/such/dir is not a directory"):
            backend.submit(f"touch {ran}", cwd="/no/such/dir")
        status = backend.run(f"touch {ran}", setup="(exit 4)")
        assert (status.state, status.exit_code) == ("failed", 4)
        assert not ran.exists()

    def test_running_job_shows_its_request_and_can_be_cancelled(self, backend: Backend) -> None:
        gate = backend.gate()
        handle = backend.submit(gate.command, cpus=2, memory="0.5 GB", walltime="90m")
        requested = backend.wait_state(handle, "running").requested
        assert (requested.cpus, requested.memory, requested.walltime) == (2, 512, timedelta(minutes=90))

        results = backend.hook.cancel([handle, "999999", "not an id; true"])
        assert [result.ok for result in results] == [True, True, False]
        [status] = backend.hook.wait([handle], timeout=120)
        assert (status.state, status.cause) == ("cancelled", "removed")
        assert backend.hook.cancel([handle])[0].ok

    def test_unknown_job_is_lost_and_never_a_success(self, backend: Backend) -> None:
        assert [status.state for status in backend.hook.status(["999999", "nonsense"])] == ["lost", "lost"]

    def test_job_with_our_id_and_another_key_is_neither_read_nor_cancelled(self, backend: Backend) -> None:
        gate = backend.gate()
        handle = backend.submit(gate.command)
        gate.wait_started()
        earlier = {**handle, "key": handle["key"][:-12] + "0" * 12, "submitted_at": handle["submitted_at"] - 86400}

        assert backend.hook.status([earlier])[0].state == "lost"
        assert backend.hook.cancel([earlier])[0].ok
        gate.open()
        assert backend.hook.wait([handle], timeout=120)[0].state == "succeeded"

    def test_request_above_the_limits_is_clamped_with_a_warning(
        self, backend: Backend, capfd: pytest.CaptureFixture[str]
    ) -> None:
        hook = BatchHook(backend.connect(limits={"memory": "300M"}, defaults={"cpus": 2, "memory": "100M"}))
        handle = backend.submit(backend.gate().command, hook=hook, memory="1G")
        requested = backend.wait_state(handle, "running").requested
        assert (requested.memory, requested.cpus) == (300, 2)
        assert "memory of 1G is above the connection's limit; asking for 300M" in capfd.readouterr().out

    def test_held_job_is_found_by_its_key_and_runs_only_once_it_is_released(self, backend: Backend) -> None:
        gate, hook = backend.gate(), BatchHook(backend.connect(deployment=backend.conn_id))
        handle = backend.submit(gate.command, hook=hook, options={"hold": True})
        assert [(each["job_id"], each["key"]) for each in hook.jobs()] == [(handle["job_id"], handle["key"])]
        assert (hook.status([handle])[0].state, hook.hold([handle])[0].ok, gate.starts) == ("held", True, 0)

        assert hook.release([handle])[0].ok
        gate.wait_started()
        assert hook.release([handle])[0].ok
        gate.open()
        assert (hook.wait([handle], timeout=120)[0].state, gate.starts, hook.jobs()) == ("succeeded", 1, [])

    def test_each_item_of_an_array_has_its_own_directory_and_result(self, backend: Backend) -> None:
        command = """echo "[$BATCH_ITEM, \\"$BATCH_DIR\\"]" > "$BATCH_RESULT" """
        results = run_task(
            BatchArrayOperator(task_id="items", conn_id=backend.conn_id, command=command, items=[7, 8, 9])
        )
        assert [item for item, _ in results] == [7, 8, 9]
        assert len({directory for _, directory in results}) == 3

    def test_form_offers_the_schedulers_own_extras_and_no_others(self, backend: Backend) -> None:
        offered = {each.name for each in conn_types.load(backend.kind).extras}
        taken = set(load_settings(backend.conn_id).extra_names())
        assert taken - set(Settings.extra_names()) <= offered <= taken
