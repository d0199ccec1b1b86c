"""What the wrapper writes, last of all, when a job ends."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from datetime import timedelta

from airflow_provider_batch._model.errors import TooNew, Unreadable
from airflow_provider_batch._model.status import Cause, JobStatus, State, Usage
from airflow_provider_batch._model.stored import check_version, decode, reading
from airflow_provider_batch._model.text import storable

VERSION = 1
MAX_BYTES = 4096


@dataclass(frozen=True)
class ExitRecord:
    """
    :param stopped: the job was told to stop, so its exit code does not show that it did its work
    :param cpu: user and system time, as bash's ``times`` prints them
    :param out_of_time: the wrapper ended it, so that its checkpoint could still be sent back
    """

    exit_code: int | None
    signal: int | None
    stopped: bool
    started: int
    ended: int
    node: str
    cpu: str
    result_bytes: int
    spawn_bytes: int
    out_of_time: bool = False

    @classmethod
    def parse(cls, data: bytes) -> ExitRecord | None:
        """None for anything but a whole record. Raises ``TooNew`` for one of a newer release."""
        try:
            with reading("The exit record"):
                check_version(stored := json.loads(data), VERSION, "an exit record")
                record = decode(cls, stored)
                is_sound = record.usage and min(record.result_bytes, record.spawn_bytes) >= 0
        except TooNew:
            raise
        except Unreadable:
            return None
        return record if is_sound else None

    @property
    def usage(self) -> Usage:
        spans = re.findall(r"(\d+)m(\d+)[.,](\d+)s", self.cpu)
        cpu = sum(int(minutes) * 60 + float(f"{seconds}.{fraction}") for minutes, seconds, fraction in spans)
        wall_time = timedelta(seconds=self.ended - self.started)
        return Usage(cpu_time=timedelta(seconds=cpu), wall_time=wall_time, node=storable(self.node) or None)

    def status(self, job_id: str) -> JobStatus:
        """The outcome by the job's own word."""
        if self.signal or self.stopped:
            reason = "it was told to stop" if self.stopped else ""
            return JobStatus(job_id, State.FAILED, Cause.SIGNAL, signal=self.signal, reason=reason, usage=self.usage)
        if self.exit_code == 0:
            return JobStatus(job_id, State.SUCCEEDED, exit_code=0, usage=self.usage)
        return JobStatus(job_id, State.FAILED, Cause.EXIT, exit_code=self.exit_code, usage=self.usage)
