"""Pilots on the virtual clock. They read and write the same files as ``_runtime/pilot.sh``."""

from __future__ import annotations

import contextlib
import json
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.status import Cause, State
from airflow_provider_batch._tree.submission import CHILD_RESULTS
from airflow_provider_batch.testing._cluster import NODE, FakeCluster, Job
from tests.fake.clock import Clock
from tests.fake.disk import Disk
from tests.fake.scripted_nodes import Script, ScriptedNodes, Start, files_left, work_in, write_files, written_by

_GRACE, _FAILED = 5, 125


class NodesWithPilots(ScriptedNodes):
    """An item whose script has a ``cause`` takes its whole pilot along. ``pilots`` are those that run."""

    def __init__(self, clock: Clock, disk: Disk) -> None:
        super().__init__(clock, disk)
        self.pilots: dict[Job, ScriptedPilot] = {}
        self.unseen: set[Path] = set()  # the nodes have these files, and the submit host has not yet
        self.on_lost_reports: Callable[[Job], object] = id  # a pilot was cut short before its files had shown up

    def start(self, job: Job, cluster: FakeCluster) -> None:
        if Path(job.group.submission.directory, job_directory.ITEM_COMMAND).exists():
            self.pilots[job] = ScriptedPilot(self, job, cluster)
        else:
            super().start(job, cluster)

    def kill(self, job: Job) -> None:
        if pilot := self.pilots.pop(job, None):
            for start in pilot.running:
                start.has_succeeded = False
            if pilot.shown_at > self.clock.now:
                self.on_lost_reports(job)
        super().kill(job)

    def has_finished(self, job: Job) -> bool:
        return job not in self.pilots and super().has_finished(job)


class ScriptedPilot:
    """One start of one. Each slot is a generator of the seconds that it waits. Set ``is_frozen`` to stop them all."""

    def __init__(self, nodes: NodesWithPilots, job: Job, cluster: FakeCluster) -> None:
        self._nodes, self._job, self._cluster, self._clock, self._disk = nodes, job, cluster, nodes.clock, nodes.disk
        script = Path(job.group.submission.directory, job_directory.COMMAND).read_text()
        given = dict(word.split("=", 1) for word in shlex.split(re.findall("^_number=.*", script, re.MULTILINE)[0]))
        self._given = {name[1:]: int(value) for name, value in given.items() if value.isdigit()}
        self._chunks = Path(given["_chunks"] or f"{job.directory}/.batch/chunks")
        self._began = self._busy_at = self.shown_at = self._clock.now
        self._to_send_back: list[tuple[Path, str]] = []
        self._offered = self._exit_code = 0
        self.running: list[Start] = []
        self.is_frozen = False
        Path(job.directory, job_directory.EXIT_RECORD).unlink(missing_ok=True)
        is_first = job.status.starts == 1 or self._given["is_share"]
        self._slots = [self._work() if is_first else iter(()) for _ in range(self._given["slots"])]
        for slot in self._slots:
            self._go_on(slot, 1)

    def _go_on(self, slot: Iterator[float], seconds: float) -> None:
        def step() -> None:
            if self._nodes.pilots.get(self._job) is not self:
                return
            try:
                self._go_on(slot, 1 if self.is_frozen else next(slot))
                return
            except OSError:
                self._exit_code = _FAILED
            except StopIteration:
                pass
            self._slots.remove(slot)
            if not self._slots and self._job.state is State.RUNNING:
                self._end()

        self._clock.after(seconds, step)

    def _end(self) -> None:
        job, code = self._job, self._exit_code
        del self._nodes.pilots[job]
        for path, text in self._to_send_back:
            self._show(path, text)
        if not self._disk.is_full:
            left = files_left(job, Script(exit_code=code))
            self._clock.after(self._lag(), lambda: write_files(job, left))
        self._cluster.end(job, *((State.FAILED, Cause.EXIT) if code else (State.SUCCEEDED,)), exit_code=code)

    def _lag(self) -> float:
        """What is written later never shows up sooner."""
        self.shown_at = max(self.shown_at + 1e-6, self._clock.now + self._disk.lag)
        return self.shown_at - self._clock.now

    def _append(self, path: Path, text: str) -> None:
        if not path.parent.exists() or (text and self._disk.is_full):
            raise OSError
        if self._given["is_share"]:
            self._nodes.unseen.add(path)
            self._to_send_back.append((path, text))
        else:
            self._show(path, text)

    def _show(self, path: Path, text: str) -> None:
        def write() -> None:
            self._nodes.unseen.discard(path)
            with contextlib.suppress(FileNotFoundError), path.open("a") as file:
                file.write(text)

        if not self._disk.lag and self.shown_at < self._clock.now:
            return write()
        self._nodes.unseen.add(path)
        return self._clock.after(self._lag(), write)

    def _is_last(self) -> bool:
        with contextlib.suppress(OSError, ValueError):
            if (offered := int((self._chunks / "offered").read_text())) > self._offered:
                self._offered, self._busy_at = offered, self._clock.now
        is_idle = not self.running and self._clock.now - self._busy_at > self._given["idle"]
        return bool(is_idle or self._given["is_share"] or Path(self._job.directory, job_directory.DISMISSED).exists())

    def _work(self) -> Iterator[float]:
        number, times = self._given["first"], []
        while not (self._is_last() and number >= self._offered):
            if number >= self._offered:
                yield 1
                continue
            chunk, taken, number = self._chunks / str(number), self._chunks / f"{number}.taken", number + 1
            if taken.exists() or taken in self._nodes.unseen:
                continue
            self._append(taken, "")
            if self._disk.is_full:
                continue
            self._append(taken, f"{self._given['number'] + (self._job.index or 0)} {NODE}\n")
            is_spent, items = False, _items_in(chunk)
            for node, _, limit, script, _, *more in items:
                needs = self._clock.now - self._began + (int(limit) or max(times, default=0)) + _GRACE
                if is_spent := bool(times) and needs > self._given["walltime"]:
                    break
                files = dict(zip(more[::2], more[1::2], strict=True))
                yield from self._run(node, int(limit), work_in(script), files, taken, times)
            self._append(taken, ".\n")
            if not items:
                raise OSError
            if is_spent:
                return

    def _run(
        self, node: str, limit: int, work: str, files: dict[str, str], taken: Path, times: list[float]
    ) -> Iterator[float]:
        script, start = self._nodes.begin(work, self._job)
        self.running.append(start)
        times.append(seconds := min(script.seconds, limit or script.seconds))
        yield seconds
        if script.cause:
            self._cluster.fail(self._job, script.cause)
            yield 0  # and is never resumed
        self.running.remove(start)
        self._busy_at, is_late = self._clock.now, seconds < script.seconds
        start.has_succeeded = not (script.exit_code or is_late)
        texts = [each.replace("\n", "\x1e") for each in written_by(script, lambda: json.loads(files[CHILD_RESULTS]))]
        how = "late 15" if is_late else f"exit {script.exit_code}"
        self._append(taken, "\x1f".join([f"{node} {how} {int(seconds * 1000)} -", *texts]) + "\n")


def _items_in(chunk: Path) -> list[list[str]]:
    """The arguments of each ``_item``, and none if the file is gone or not whole."""
    text = chunk.read_text() if chunk.exists() else ""
    if not (text.startswith("{ _left=") and text.endswith("\n}\n")):
        return []
    return [shlex.split(each) for each in text.removesuffix("}\n").split("\n_item ")[1:]]
