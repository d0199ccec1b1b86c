"""Jobs of a ``FakeCluster`` that cost no process: each takes virtual time, and leaves what the wrapper would."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.checkpoint import Link
from airflow_provider_batch._model.status import Cause, State
from airflow_provider_batch.testing._cluster import NODE, FakeCluster, Job
from tests.fake.clock import Clock
from tests.fake.disk import Disk


@dataclass(frozen=True)
class Script:
    """
    What a job does.

    :param result: with a function, it is called with the children's results
    :param result_text: in place of ``result``, exactly what it writes
    :param children: the commands that it adds to its tree, as does ``follow_on``
    :param files: what it writes in its directory
    :param cause: the scheduler calls the job failed for this reason, whatever its exit record says
    :param saves: it writes a checkpoint
    :param lag: seconds from the exit record to the scheduler's word
    """

    seconds: float = 7
    exit_code: int = 0
    result: Any = None
    result_text: str = ""
    children: Sequence[str] = ()
    follow_on: str | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    cause: Cause | None = None
    lag: float = 0
    saves: bool = False


@dataclass
class Start:
    """One start of a piece of work, as the node saw it. ``has_succeeded`` is None while it runs."""

    work: str
    job: Job
    earlier: list[bool | None]  # how the starts before it stood then
    has_succeeded: bool | None = None
    link: Link | None = None


class ScriptedNodes:
    """
    A job's work is named by its item, or else by the last word of its command.

    :ivar scripts: by work, a script or a function that makes one for each start. In a list, the number of checkpoints
        that the job finds says which.
    :ivar default: for other work. With None, that returns its own name.
    :ivar starts: by work
    """

    def __init__(self, clock: Clock, disk: Disk) -> None:
        self.clock, self.disk = clock, disk
        self.scripts: dict[str, Script | list[Script] | Callable[[], Script | list[Script]]] = {}
        self.default: Script | None = None
        self.starts: dict[str, list[Start]] = {}
        self._running: dict[Job, Start] = {}

    def start(self, job: Job, cluster: FakeCluster) -> None:
        try:
            work = work_in(_command_file(job).read_text(errors="replace"))
        except FileNotFoundError:  # its directory was purged
            self.clock.after(1, lambda: job.state is State.RUNNING and cluster.end(job, State.FAILED, Cause.LAUNCH))
            return
        script, start = self.begin(work, job)
        self._running[job] = start
        Path(job.directory, job_directory.EXIT_RECORD).unlink(missing_ok=True)

        def leave() -> None:
            if start.has_succeeded is None and not _command_file(job).exists():  # it was purged
                start.has_succeeded = False
                cluster.end(self._running.pop(job).job, State.FAILED, Cause.EXIT, exit_code=1)
            elif start.has_succeeded is None:
                if not self.disk.is_full:
                    self.clock.after(self.disk.lag, partial(write_files, job, files_left(job, script)))
                    if script.saves and start.link:
                        _save(job, start.link)
                start.has_succeeded = not (script.exit_code or script.cause)
                self.clock.after(script.lag, tell)

        def tell() -> None:
            if self._running.get(job) is start:
                del self._running[job]
                if script.cause:
                    cluster.end(job, State.FAILED, script.cause)
                elif script.exit_code:
                    cluster.end(job, State.FAILED, Cause.EXIT, exit_code=script.exit_code)
                else:
                    cluster.end(job, State.SUCCEEDED, exit_code=0)

        self.clock.after(script.seconds, leave)

    def begin(self, work: str, job: Job) -> tuple[Script, Start]:
        planned = self.scripts.get(work, self.default or Script(result=work))
        if not isinstance(planned, Script | list):
            planned = planned()
        if isinstance(planned, list):
            planned = planned[min(len(planned) - 1, _saves_in(_link_of(job)))]
        earlier = self.starts.setdefault(work, [])
        earlier.append(start := Start(work, job, [each.has_succeeded for each in earlier], link=_link_of(job)))
        return planned, start

    def kill(self, job: Job) -> None:
        if start := self._running.pop(job, None):
            start.has_succeeded = bool(start.has_succeeded)

    def has_finished(self, job: Job) -> bool:
        return job not in self._running or self._running[job].has_succeeded is not None

    def catch_up(self, cluster: FakeCluster) -> None:
        """The clock has done so."""


def _command_file(job: Job) -> Path:
    node = Path(job.directory, job_directory.NODE)
    return node if node.exists() else Path(job.directory, job_directory.COMMAND)


def work_in(command: str) -> str:
    return str(re.findall(r"[\w.-]+", command)[-1])


def _link_of(job: Job) -> Link | None:
    if not (file := Path(job.directory, job_directory.LINK)).exists():
        return None
    given = dict(word.split("=", 1) for word in shlex.split(file.read_text()))
    return Link(given["_home"], given["_is_users"] == "true", int(given["_link"]))


def _saves_in(link: Link | None) -> int:
    return len(list(Path(link.directory).glob("0/*"))) if link else 0


def _save(job: Job, link: Link) -> None:
    """Virtual time passes in no real time, so the submission is made to look older."""
    (file := Path(link.directory, "0", str(_saves_in(link)))).parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    os.utime(Path(job.directory, job_directory.LINK), (0, 0))


def written_by(script: Script, child_results: Callable[[], object]) -> tuple[str, str]:
    """Its result, and what it spawns."""
    value = script.result(child_results()) if callable(script.result) else script.result
    lines = [{"child": {"command": command}} for command in script.children]
    lines += [{"follow_on": {"command": script.follow_on}}] if script.follow_on else []
    result = script.result_text or ("" if value is None else json.dumps(value))
    return result, "".join(json.dumps(line) + "\n" for line in lines)


def files_left(job: Job, script: Script) -> dict[str, str]:
    def child_results() -> object:
        node = Path(job.directory, job_directory.NODE).read_text()
        [name] = re.findall(r'BATCH_CHILD_RESULTS="\$BATCH_DIR/(.*)"', node)
        return json.loads(Path(job.directory, name).read_text())

    result, spawn = written_by(script, child_results)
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
    return {**script.files, **own}


def write_files(job: Job, files: Mapping[str, str]) -> None:
    with contextlib.suppress(FileNotFoundError):  # its directory was purged
        for name, text in files.items():
            Path(job.directory, name).parent.mkdir(exist_ok=True)
            Path(job.directory, name).write_text(text)
