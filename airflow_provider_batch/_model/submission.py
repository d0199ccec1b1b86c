"""What a scheduler is asked to queue."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from airflow_provider_batch._model.dag import Resumption
from airflow_provider_batch._model.spec import JobSpec

MAX_JOBS_PER_SUBMISSION = 100_000


@dataclass(frozen=True)
class Submission:
    """
    A spec with its place on the submit host.

    :param spec: its resources are the strongest source, before options, the user's file and the connection's defaults
    :param name: the job's name, unless the options or the user's file give one
    :param directory: absolute; exists, with all its files, by the time of ``submit_held``
    :param cwd: absolute; where the job runs, and what paths in the user's file are relative to
    :param source: the user's file, without byte-order mark or carriage returns; None for a command
    :param source_name: that file's path, for messages
    :param size: queue this many wrapped jobs as one array, with indexes from 0
    :param max_running: of those, how many may run at once
    :param proxy: absolute; the connection's X.509 proxy
    :param avoid_nodes: nodes that failed under earlier attempts; added to whatever else is excluded
    :param container_command: with this the wrapper enters ``spec.container``; without it, the scheduler must
    :param umask: that of the account's login, in octal, which wrapped jobs get on every scheduler
    :param referred: the paths of the references that its jobs are given
    :param may_be_unwatched: its task may have ended, so a scheduler that holds a job for a limit must end it as well
    :param warn: takes each warning that the scheduler gives while it queues the jobs, for the task's log
    """

    spec: JobSpec
    key: str
    name: str
    directory: str
    cwd: str
    source: str | None = None
    source_name: str | None = None
    size: int | None = None
    max_running: int | None = None
    avoid_nodes: tuple[str, ...] = ()
    proxy: str | None = None
    resumption: Resumption | None = None
    container_command: str | None = None
    umask: str | None = None
    referred: tuple[str, ...] = ()
    may_be_unwatched: bool = False
    warn: Callable[[str], None] = field(default=lambda _: None, compare=False, repr=False)


@dataclass(frozen=True)
class Rendered:
    """
    A submission in one scheduler's words. Making it changes nothing on the site.

    :param text: exactly what will be submitted, for people to read; holds no ``env`` value of a wrapped job
    :param files: more files for the job directory, by relative path
    :param indexes: the array indexes, when wrapped jobs are queued as an array; a directory is made for each
    :param cwd: where wrapped jobs run, when the user's file or options overrule ``Submission.cwd``
    :param user_hold: as in ``JobHandle``
    :param carries: the scheduler takes the files of references to the nodes, as ``job_directory.CARRIED`` says
    :param transfers: a job runs in a copy of its directory, which comes back when it exits or is evicted
    :param walltime: the time limit that has won, if any source gives one
    :param warning: a signal that the scheduler will send to the wrapper, and that is meant for the user's program
    """

    submission: Submission
    text: str
    files: Mapping[str, bytes] = field(default_factory=dict)
    indexes: tuple[int, ...] | None = None
    cwd: str | None = None
    warnings: tuple[str, ...] = ()
    user_hold: bool = False
    carries: bool = False
    transfers: bool = False
    walltime: timedelta | None = None
    warning: str | None = None
