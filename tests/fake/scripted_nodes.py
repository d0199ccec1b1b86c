"""Jobs of a ``FakeCluster`` that cost no process: each takes virtual time, and leaves what the wrapper would."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.status import Cause, State
from tests.fake.clock import Clock
from tests.fake.cluster import NODE, FakeCluster, Job


@dataclass(frozen=True)
class Script:
    """
    What a job does.

    :param result: with a function, it is called with the children's results
    :param children: the commands that it adds to its tree, as does ``follow_on``
    :param files: what it writes in its directory
    :param cause: the scheduler calls the job failed for this reason, whatever its exit record says
    :param lag: seconds from the exit record to the scheduler's word
    """

    seconds: float = 7
    exit_code: int = 0
    result: Any = None
    children: Sequence[str] = ()
    follow_on: str | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    cause: Cause | None = None
    lag: float = 0


@dataclass
class Start:
    """One start of a piece of work, as the node saw it. ``has_succeeded`` is None while it runs."""

    work: str
    job: Job
    is_duplicate: bool
    has_succeeded: bool | None = None


class ScriptedNodes:
    """
    A job's work is named by its item, or else by the last word of its command.

    :ivar scripts: by work, a script or a function that makes one for each start
    :ivar default: for other work. With None, that returns its own name.
    :ivar starts: by work
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.scripts: dict[str, Script | Callable[[], Script]] = {}
        self.default: Script | None = None
        self.starts: dict[str, list[Start]] = {}
        self._running: dict[Job, Start] = {}

    def start(self, job: Job, cluster: FakeCluster) -> None:
        work = _work_of(job)
        planned = self.scripts.get(work, self.default or Script(result=work))
        script = planned if isinstance(planned, Script) else planned()
        earlier = self.starts.setdefault(work, [])
        start = self._running[job] = Start(work, job, any(each.has_succeeded is not False for each in earlier))
        earlier.append(start)
        Path(job.directory, job_directory.EXIT_RECORD).unlink(missing_ok=True)

        def leave() -> None:
            if start.has_succeeded is None:
                _leave_files(job, script)
                start.has_succeeded = not (script.exit_code or script.cause)
                self._clock.after(script.lag, tell)

        def tell() -> None:
            if self._running.get(job) is start:
                del self._running[job]
                if script.cause:
                    cluster.end(job, State.FAILED, script.cause)
                elif script.exit_code:
                    cluster.end(job, State.FAILED, Cause.EXIT, exit_code=script.exit_code)
                else:
                    cluster.end(job, State.SUCCEEDED, exit_code=0)

        self._clock.after(script.seconds, leave)

    def kill(self, job: Job) -> None:
        start = self._running.pop(job)
        start.has_succeeded = bool(start.has_succeeded)

    def catch_up(self, cluster: FakeCluster) -> None:
        """The clock has done so."""


def _work_of(job: Job) -> str:
    node = Path(job.directory, job_directory.NODE)
    text = node.read_text() if node.exists() else Path(job.directory, job_directory.COMMAND).read_text()
    return str(re.findall(r"[\w.-]+", text)[-1])


def _leave_files(job: Job, script: Script) -> None:
    directory, value = Path(job.directory), script.result
    if callable(value):
        node = (directory / job_directory.NODE).read_text()
        [name] = re.findall(r'BATCH_CHILD_RESULTS="\$BATCH_DIR/(.*)"', node)
        value = value(json.loads((directory / name).read_text()))
    lines = [{"child": {"command": command}} for command in script.children]
    lines += [{"follow_on": {"command": script.follow_on}}] if script.follow_on else []
    result, spawn = "" if value is None else json.dumps(value), "".join(json.dumps(line) + "\n" for line in lines)
    record = {
        "version": 1,
        "exit_code": script.exit_code,
        "signal": None,
        "stopped": False,
        "started": int(job.started_at),
        "ended": int(time.time()),
        "node": NODE,
        "cpu": "0m0.010s 0m0.000s",
        "result_bytes": len(result),
        "spawn_bytes": len(spawn),
    }
    own = {job_directory.RESULT: result, job_directory.SPAWN: spawn, job_directory.EXIT_RECORD: json.dumps(record)}
    for name, text in {**own, **script.files}.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
