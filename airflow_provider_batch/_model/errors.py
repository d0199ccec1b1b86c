"""Errors, grouped by what the caller should do."""

from __future__ import annotations

from typing import Any


class BatchError(Exception):
    """Base of every error that this package raises on purpose."""


class InvalidInput(BatchError, ValueError):
    """An argument, a file or a connection is wrong. Give up: trying again changes nothing."""


class Unreadable(InvalidInput):
    """What we stored is gone, damaged or from a newer release. Fail the try, and leave its jobs alone."""


class TooNew(Unreadable):
    """A later release stored it. Unlike damage, that is mended by an upgrade, so nothing is given up for it."""


class BadResult(InvalidInput):
    """A job ended well but left something unusable. Running it again would leave the same."""


class NotThere(BadResult):
    """A file that a job should have left is missing. On NFS it may yet show up."""


class SubmitRefused(BatchError):
    """No job was made. Unless ``permanent``, a later try may succeed."""

    def __init__(self, message: str, *, permanent: bool = True) -> None:
        super().__init__(message)
        self.permanent = permanent


class QueueFull(SubmitRefused):
    """The site takes no more jobs from us for now. Wait."""

    def __init__(self, message: str) -> None:
        super().__init__(message, permanent=False)


class Outage(BatchError):
    """A call got no usable answer, so it may or may not have taken effect. Try again."""

    headline = "The site does not answer"


class NoSpace(Outage):
    """A file system is full, or over its quota."""

    headline = "The site's disk is full"


class Unreachable(Outage):
    """The command did not get through to the submit host and back, so nothing is known of the scheduler."""


class AccessDenied(Outage):
    """A credential or a host key was rejected. A person must mend that; jobs carry on meanwhile."""

    headline = "The site denies us access"


class MissingCommand(Outage, InvalidInput):
    """A program was not found. That is a wrong connection before the first job, and an outage while jobs wait."""


class JobError(BatchError):
    """A job ended without success. ``status`` is the ``JobStatus`` that says how."""

    def __init__(self, message: str, status: Any = None) -> None:
        super().__init__(message)
        self.status = status


class JobFailed(JobError):
    """The job ran, or tried to, and failed."""


class JobCancelled(JobError):
    """The job was removed from the queue, by us or by someone else."""


class JobLost(JobError):
    """The scheduler no longer knows the job, and the job left no record of its end."""
