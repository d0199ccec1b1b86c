"""Who last pressed a button on a job. A scheduler may know only the cluster's account, so a note tells."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

from airflow_provider_batch._model.errors import Outage, Unreadable
from airflow_provider_batch._model.status import Cause, Hold, JobStatus, State
from airflow_provider_batch._model.stored import check_version, decode, encode, reading
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport.files import Content, Slice

VERSION = 1
_FILE = ".batch/pressed.json"
_MAX_BYTES = 4096
_DONE = {"cancel": "cancelled", "hold": "held", "release": "released", "resubmit": "resubmitted"}


@dataclass(frozen=True)
class Press:
    action: str
    user: str
    at: float

    @property
    def words(self) -> str:
        return f"{_DONE.get(self.action)} by {self.user} in Airflow"

    def applied_to(self, status: JobStatus) -> JobStatus:
        """The status, with a reason that tells of this press if it bears on it."""
        is_held, words = status.state is State.HELD, self.words
        if self.action == "cancel":
            bears_on_it = status.cause is Cause.REMOVED
        elif self.action == "hold":
            bears_on_it = is_held and status.hold in (Hold.PERSON, None)
        else:
            bears_on_it = is_held and status.hold is not Hold.PERSON  # or it may be the hold that was lifted
            words = f"{words}, and held again: {status.why}"
        return replace(status, reason=words, explanation="") if bears_on_it else status

    @classmethod
    def parse(cls, content: Content | None) -> Press | None:
        with contextlib.suppress(Unreadable), reading(_FILE):
            if content and content.data:
                check_version(stored := json.loads(content.data), VERSION, "a note of a press")
                return decode(cls, stored)
        return None


def note_in(directory: str | None) -> Slice:
    return Slice(f"{directory}/{_FILE}" if directory else "", 0, _MAX_BYTES)


async def leave(site: Site, directories: Iterable[str], press: Press | None) -> None:
    """Best effort: a full disk must not keep a job from being cancelled. None takes a note back."""
    data = json.dumps({"version": VERSION, **encode(press)}).encode() if press else b""
    with contextlib.suppress(Outage):
        await site.write({note_in(each).path: data for each in directories})
