"""The whole contract, for a scheduler that only says which commands to run and what their output means."""

from __future__ import annotations

import asyncio
import contextlib
import re
import shlex
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, TypeVar

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import BatchError, InvalidInput, MissingCommand, Outage, Unreadable
from airflow_provider_batch._model.exit_record import MAX_BYTES, ExitRecord
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.key import KEY_PATTERN
from airflow_provider_batch._model.resources import Resources, overrides
from airflow_provider_batch._model.spec import Kind
from airflow_provider_batch._model.status import ActionResult, Cause, JobStatus, State
from airflow_provider_batch._model.submission import Rendered, Submission
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._schedulers.base import Scheduler, Snapshot, Statuses, per_group
from airflow_provider_batch._schedulers.checks import pass_on_warnings
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.base import BASH
from airflow_provider_batch._transport.process import Completed

Parsed = TypeVar("Parsed")
Action = Literal["cancel", "hold", "release"]

_IDS_PER_COMMAND = 2000
_STAND_IN_CODE = 111
_CLOCK = 'echo "${EPOCHSECONDS:-$(date +%s)}"'
_HAS_WORKED: dict[Action, Callable[[State | None], bool]] = {
    "cancel": lambda state: state is None or state.is_final,
    "hold": lambda state: state is State.HELD,
    "release": lambda state: state in (State.QUEUED, State.RUNNING),
}


@dataclass(frozen=True)
class Listed:
    """
    One job, or one element of an array, as a query or the history shows it.

    :param status: its ``job_id`` is such as ``12``, and ``12.3`` for an element. Give ``submitted_at``, or else
        ``since``: ``airflow batch reap`` spares a job of unknown age.
    :param key: the ``Submission.key`` that it was tagged with; None for a job that is not ours
    :param native: whatever else ``edit_command`` needs to know of it
    """

    status: JobStatus
    key: str | None = None
    native: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """
    What to queue, with all sources settled.

    :param submission: for its ``key``, ``name``, ``size`` and ``max_running``
    :param resources: the task's arguments, over its options, over the connection's defaults, within its limits
    :param options: the task's, over those in the connection's defaults. ``hold`` has been taken out.
    """

    submission: Submission
    resources: Resources
    options: Mapping[str, Any]


class CommandScheduler(Scheduler):
    """
    A scheduler that is driven through its commands, on this machine or through SSH.

    A subclass has a ``NAME_command`` method that returns an argv, and a ``parse_NAME`` that reads the answer. None of
    them does any I/O, and they may run in a thread. This class runs the commands with a time limit, reads the site's
    clock, writes the job's script, tells our jobs from others with the same id, splits long lists of ids, and gives one
    result for each job. A missing program, or a parser that fails, is an ``Outage``: jobs are left alone meanwhile.

    Ids are written ``12`` for a submission, and ``12.3`` for an element of an array. A scheduler that spells them in
    another way translates in its own methods. Jobs are commands and functions; users' own files are refused.

    It has the attributes of ``Scheduler`` too, of which ``title`` and ``enforces_walltime`` must be set.

    :cvar version_command: prints the version on its first line
    :cvar resource_names: those of ``Resources`` that ``submit_command`` uses. A job with any other is refused by name.
    :cvar id_pattern: a regular expression for the id of a submission, which has no dot or underscore
    :cvar index_variable: in an array, the environment variable with the element's number. Also override
        ``max_array_size``; without that each item is a job of its own.
    :cvar first_index: the number of an array's first element
    :cvar reserved_exit_codes: codes that are orders to the scheduler. It never sees them, and the task does.
    """

    version_command: ClassVar[Sequence[str]]
    resource_names: ClassVar[Collection[str]] = ("cpus", "memory", "walltime")
    id_pattern: ClassVar[str] = r"[1-9]\d{0,9}"
    index_variable: ClassVar[str | None] = None
    first_index: ClassVar[int] = 0
    reserved_exit_codes: ClassVar[Collection[int]] = ()
    forgets_unstarted = True

    @abstractmethod
    def submit_command(self, request: Request) -> Sequence[str]:
        """
        Queues the bash script on its stdin, **held**, and tagged with the key so that a query and the history show it.

        The script sees to the job's directory, output and variables. Raise ``InvalidInput`` for a bad option.
        """

    @abstractmethod
    def parse_submit(self, answer: Completed) -> str:
        """
        The submission's id, which must match ``id_pattern``.

        :raises SubmitRefused: it is certain that no job was made; ``QueueFull`` if that is for lack of room
        :raises Outage: otherwise
        """

    @abstractmethod
    def query_command(self, job_ids: Collection[str] | None) -> Sequence[str]:
        """
        Lists all of this account's jobs in the queue, and fails only if the scheduler does not answer.

        :param job_ids: if given, submissions that may be another user's, and must be listed too
        """

    @abstractmethod
    def parse_query(self, answer: Completed) -> Iterable[Listed]:
        """Called only for exit code 0. Listing jobs that were not asked for does no harm."""

    @abstractmethod
    def history_command(self, job_ids: Collection[str], since: float | None) -> Sequence[str]:
        """
        Lists these submissions' finished jobs.

        :param since: if given, all of them are ours, and were submitted at that time or later
        """

    @abstractmethod
    def parse_history(self, answer: Completed) -> Iterable[Listed]:
        """Called for any exit code, since "not found" is often an error. Of several for one job, the last counts."""

    @abstractmethod
    def act_command(self, action: Action, job_ids: Sequence[str]) -> Sequence[str]:
        """Cancels, holds or releases jobs. If it fails, a query tells for which. Only waiting jobs are held."""

    def edit_command(self, job: Listed, resources: Resources) -> Sequence[str]:
        """Gives all waiting jobs of this job's submission the values in ``resources``. Optional."""
        raise InvalidInput(f"{self.title} cannot change a job's request. Cancel the job, and then resubmit it.")

    def resources_in(self, options: Mapping[str, Any]) -> Resources:
        """What these options ask for, so that arguments can beat it and ``limits`` can cut it. Optional."""
        return Resources()

    async def run(self, argv: Sequence[str], parse: Callable[[Completed], Parsed]) -> Parsed:
        """For a subclass's own calls: run a command that must succeed, and parse its answer."""
        return (await self._ask(argv, parse))[1]

    async def version(self) -> str:
        version = await self.run(self.version_command, lambda answer: answer.out.strip().splitlines()[0])
        await self._queue()
        return f"{self.title} ({version})"

    def handle_for(self, job_id: str) -> JobHandle:
        if not (match := re.fullmatch(rf"({self.id_pattern})(\.(?:0|[1-9]\d{{0,9}}))?", job_id, re.ASCII)):
            raise InvalidInput(f"{job_id!r} is not a {self.title} job id. Write it like 12 or 12.3.")
        return JobHandle(self.settings.conn_type, match[1], () if job_id == match[1] else (job_id,))

    async def max_array_size(self) -> int:
        return 1

    async def render(self, submission: Submission) -> Rendered:
        if submission.spec.kind is not Kind.COMMAND:
            raise InvalidInput(f"{self.title} takes commands and functions, and no {submission.spec.kind}.")
        request, warnings, user_hold = self._settle(submission)
        command = shlex.join(self.submit_command(request)).replace("\n", "\n# ")
        if "\0" in command:
            raise InvalidInput("An option holds a NUL character, which no program can be given.")
        return Rendered(
            submission,
            f"#!/bin/bash -l\n# Given to: {command}\n{self._script(submission)}",
            indexes=None if submission.size is None else tuple(range(submission.size)),
            warnings=tuple(warnings),
            user_hold=user_hold,
            walltime=request.resources.walltime,
        )

    async def submit_held(self, rendered: Rendered) -> JobHandle:
        submission = rendered.submission
        argv = self.submit_command(self._settle(submission)[0])
        now, answer = await self._execute([argv], to_bytes(rendered.text))
        job_id = await self._parsed(argv, answer, self._submitted_id)
        pass_on_warnings(submission, answer.err)
        members = [f"{job_id}.{index + self.first_index}" for index in rendered.indexes or ()] or [job_id]
        handle = self._handle(submission.key, members, now)
        return replace(handle, directory=submission.directory, user_hold=rendered.user_hold)

    async def find(self, key_prefix: str) -> list[JobHandle]:
        found = []
        for jobs in (await self._queue())[1].values():
            live = [job for job in jobs.values() if not job.status.state.is_final]
            # Where the key is in the name, a job that names its own child NAME_next gives it a key with more after it.
            if live and (key := live[0].key) and key.startswith(key_prefix) and KEY_PATTERN.fullmatch(key):
                times = (job.status.submitted_at or job.status.since for job in live)
                submitted_at = min(filter(None, times), default=None)
                found.append(self._handle(key, sorted((job.status.job_id for job in live), key=index_of), submitted_at))
        return sorted(found, key=lambda handle: (len(handle.job_id), handle.job_id))

    async def query(self, handles: Sequence[JobHandle]) -> Snapshot:
        now, queue = await self._queue(handles)
        return Snapshot(now, await self._statuses(handles, queue))

    async def history(self, handles: Sequence[JobHandle]) -> Sequence[Statuses]:
        async def ask(are_ours: str | None, own: Sequence[JobHandle]) -> Sequence[Statuses]:
            since = min(handle.submitted_at or 0 for handle in own) if are_ours else None
            argv = self.history_command(sorted({handle.job_id for handle in own}), since)
            _, answer = await self._execute([argv])
            past = await self._parsed(argv, answer, lambda each: _by_submission(self.parse_history(each)))
            return await self._statuses(own, past)

        return await per_group(handles, ask, lambda handle: "ours" if handle.key and handle.submitted_at else None)

    async def cancel(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        return _results(handles, await self._act("cancel", handles))

    async def hold(self, handles: Sequence[JobHandle], reason: str) -> list[ActionResult]:
        running = [job for job, state in (await self._states(handles)).items() if state is State.RUNNING]
        refused = dict.fromkeys(running, f"it is running, and {self.title} holds only jobs that wait")
        waiting = [handle.only(job for job in handle.members if job not in refused) for handle in handles]
        return _results(handles, refused | await self._act("hold", [each for each in waiting if each.members]))

    async def release(self, handles: Sequence[JobHandle]) -> list[ActionResult]:
        return _results(handles, await self._act("release", handles))

    async def edit(self, handles: Sequence[JobHandle], resources: Resources) -> list[ActionResult]:
        _, queue = await self._queue(handles)
        refused: dict[str, str] = {}
        for handle in handles:
            jobs = _chosen(handle.only(()), queue)
            waiting = {name: job for name, job in jobs.items() if job.status.state in (State.QUEUED, State.HELD)}
            refused |= dict.fromkeys(set(handle.members) - set(waiting), "it is no longer waiting")
            try:
                self._check_takes(resources)
                if set(waiting) - set(handle.members):
                    raise InvalidInput(f"an array has one request for all its jobs. Name {handle.job_id}")
                for job in list(waiting.values())[:1]:
                    await self.run(self.edit_command(job, resources), id)
            except BatchError as error:
                refused |= dict.fromkeys(handle.members, str(error))
        return _results(handles, refused)

    def _submitted_id(self, answer: Completed) -> str:
        """Under an id that no listing has, such as ``12.server``, a job would count as lost while it runs."""
        if not re.fullmatch(self.id_pattern, job_id := self.parse_submit(answer), re.ASCII):
            raise ValueError(f"{job_id!r} does not match id_pattern")
        return job_id

    def _settle(self, submission: Submission) -> tuple[Request, list[str], bool]:
        spec, defaults = submission.spec, self.settings.defaults
        arguments, in_options = spec.resources, self.resources_in(spec.options)
        weakest = defaults.resources.over(self.resources_in(defaults.options))
        resources, warnings = arguments.over(in_options).over(weakest).clamp(self.settings.limits)
        self._check_takes(resources)
        both = [
            (name, value) for name, value in arguments.given().items() if in_options.given().get(name, value) != value
        ]
        warnings += [overrides(name, value, "what the options ask for") for name, value in both]
        options = {**defaults.options, **spec.options}
        user_hold = str(options.pop("hold", False)).lower() == "true"
        return Request(submission, resources, options), warnings, user_hold

    def _check_takes(self, resources: Resources) -> None:
        others = {name: value for name, value in resources.given().items() if name not in self.resource_names}
        if unknown := [name for name, value in others.items() if name not in ("nodes", "ntasks") or value != 1]:
            raise InvalidInput(
                f"A {self.title} job cannot have {' or '.join(unknown).replace('gpu_type', 'a type of GPU')}. "
                "Ask for that in the scheduler's own words, with options."
            )

    def _script(self, submission: Submission) -> str:
        """It outlives the wrapper, so a job that a signal has killed is an exit code of 128 more to the scheduler."""
        is_array = submission.size is not None
        reserved = "|".join(map(str, self.reserved_exit_codes))
        return "\n".join(
            [
                f"set +eu; batch_root={shlex.quote(submission.directory)}",
                f"batch_index=$(({self.index_variable} - {self.first_index}))" if is_array else "batch_index=",
                'builtin cd -- "$batch_root/$batch_index" || exit 125',
                f"exec </dev/null >>{job_directory.STDOUT} 2>>{job_directory.STDERR} || exit 125",
                "trap : HUP INT TERM USR1 USR2 XCPU",
                # The braces keep this shell's report of a signal out of the job's stderr.
                f'{{ BATCH_GUARDED=1 bash -p "$batch_root/{job_directory.WRAPPER}" $batch_index 2>&3 3>&-; }} '
                "3>&2 2>/dev/null",
                "batch_code=$?",
                *([f"case $batch_code in {reserved}) exit {_STAND_IN_CODE} ;; esac"] if reserved else []),
                "exit $batch_code\n",
            ]
        )

    def _handle(self, key: str, members: Sequence[str], submitted_at: float | None) -> JobHandle:
        job_id, is_array, _ = members[0].partition(".")
        handle = JobHandle(self.settings.conn_type, job_id, tuple(members), key=key, submitted_at=submitted_at)
        return replace(handle, wrapped=True, array=bool(is_array), first_index=self.first_index if is_array else 0)

    async def _queue(self, handles: Sequence[JobHandle] = ()) -> tuple[float, dict[str, dict[str, Listed]]]:
        others = sorted({handle.job_id for handle in handles if handle.key is None})
        return await self._ask(self.query_command(others or None), lambda each: _by_submission(self.parse_query(each)))

    async def _states(self, handles: Sequence[JobHandle]) -> dict[str, State]:
        _, queue = await self._queue(handles)
        return {name: job.status.state for handle in handles for name, job in _chosen(handle, queue).items()}

    async def _statuses(
        self, handles: Sequence[JobHandle], listed: Mapping[str, Mapping[str, Listed]]
    ) -> list[Statuses]:
        """With the exit codes that the scheduler was kept from, and the signals that it took for exit codes."""
        answers = await asyncio.to_thread(
            lambda: [{name: job.status for name, job in _chosen(handle, listed).items()} for handle in handles]
        )
        doubted = [
            (statuses, name, files.Slice(f"{handle.directory_of(name)}/{job_directory.EXIT_RECORD}", 0, MAX_BYTES))
            for handle, statuses in zip(handles, answers, strict=True)
            for name, status in (statuses.items() if handle.directory else ())
            if status.cause is Cause.EXIT and (self._is_stand_in(status) or (status.exit_code or 0) > 128)
        ]
        contents = await files.read(self.transport, [piece for *_, piece in doubted])
        for (statuses, name, _), content in zip(doubted, contents, strict=True):
            record, status = None, statuses[name]
            with contextlib.suppress(Unreadable):
                record = ExitRecord.parse(content.data) if content else None
            if record and record.signal:
                statuses[name] = replace(status, cause=Cause.SIGNAL, exit_code=None, signal=record.signal)
            elif record and record.exit_code in self.reserved_exit_codes:
                statuses[name] = replace(status, exit_code=record.exit_code)
            elif record is None and self._is_stand_in(status):  # it is asked for again, until the record shows up
                del statuses[name]
        return [*answers]

    def _is_stand_in(self, status: JobStatus) -> bool:
        return bool(self.reserved_exit_codes) and status.exit_code == _STAND_IN_CODE

    async def _act(self, action: Action, handles: Sequence[JobHandle]) -> dict[str, str]:
        """Why it was refused, by job. One bad id may have stopped the command, so the rest get a second one."""
        left, said = [member for handle in handles for member in handle.members], ""
        refused: dict[str, str] = {}
        for _ in range(2):
            if not left:
                break
            _, answer = await self._execute([self.act_command(action, some) for some in _in_parts(left)])
            if answer.returncode == 0:
                return refused
            states, said = await self._states(handles), (answer.err or answer.out.strip())[-500:]
            left = [job for job in left if not _HAS_WORKED[action](states.get(job))]
            refused |= {job: "it has finished, or is unknown" for job in left if job not in states}
            left = [job for job in left if job in states]
        return refused | dict.fromkeys(left, said)

    async def _ask(self, argv: Sequence[str], parse: Callable[[Completed], Parsed]) -> tuple[float, Parsed]:
        now, answer = await self._execute([argv])
        if answer.returncode:
            said = (answer.err or answer.out.strip())[-500:]
            raise Outage(f"{_program(argv)} failed with exit code {answer.returncode}: {said}")
        return now, await self._parsed(argv, answer, parse)

    async def _execute(self, commands: Sequence[Sequence[str]], stdin: bytes = b"") -> tuple[float, Completed]:
        """In one call, however many they are. Returns the site's time just before, and the last failure's code."""
        script = "\n".join([_CLOCK, "code=0", *(f"{shlex.join(argv)} || code=$?" for argv in commands), "exit $code"])
        # As an argument, the script could have no more than 128 KiB.
        text = to_bytes(script) + b"\0"
        answer = await self.transport.run([*BASH, 'LC_ALL=C IFS= read -r -d "" text; eval "$text"'], stdin=text + stdin)
        if answer.was_not_found:
            raise MissingCommand(
                f"{_program(commands[0])} was not found on {self.transport.host}. Put {self.title}'s commands on the "
                f"PATH with login_setup in connection {self.settings.conn_id!r}. {answer.err[-500:]}".strip()
            )
        clock, _, stdout = answer.stdout.partition(b"\n")
        if not clock.isdigit():
            raise Outage(f"The clock of {self.transport.host} could not be read: {answer.err[-500:]}")
        return float(clock), replace(answer, stdout=stdout)

    async def _parsed(self, argv: Sequence[str], answer: Completed, parse: Callable[[Completed], Parsed]) -> Parsed:
        try:
            return await asyncio.to_thread(parse, answer)
        except Exception as error:
            if isinstance(error, BatchError) and not isinstance(error, InvalidInput):
                raise
            began = (answer.out.strip() or answer.err)[:200]
            raise Outage(f"The answer of {_program(argv)} could not be read ({error!r}). It began: {began}") from error


def _program(argv: Sequence[str]) -> str:
    """``NAME`` for ``env TZ=UTC NAME``, and for ``bash -c SCRIPT NAME``."""
    words = argv[3:] if argv[0] in ("bash", "sh") else argv
    return next((word for word in words if word != "env" and "=" not in word), argv[0])


def _by_submission(jobs: Iterable[Listed]) -> dict[str, dict[str, Listed]]:
    found: dict[str, dict[str, Listed]] = defaultdict(dict)
    for job in jobs:
        found[job.status.job_id.partition(".")[0]][job.status.job_id] = job
    return found


def _chosen(handle: JobHandle, listed: Mapping[str, Mapping[str, Listed]]) -> dict[str, Listed]:
    jobs = listed.get(handle.job_id, {})
    names = handle.members or sorted(jobs, key=index_of)
    return {name: jobs[name] for name in names if name in jobs and handle.key in (None, jobs[name].key)}


def _in_parts(job_ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (job_ids[start : start + _IDS_PER_COMMAND] for start in range(0, len(job_ids), _IDS_PER_COMMAND))


def _results(handles: Sequence[JobHandle], refused: Mapping[str, str]) -> list[ActionResult]:
    return [ActionResult(job, job not in refused, refused.get(job, "")) for each in handles for job in each.members]
