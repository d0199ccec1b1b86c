"""What the account's login shell sets up. It is asked once, and its answer then goes with every command."""

from __future__ import annotations

import logging
import shlex
import time
from dataclasses import dataclass, field
from functools import cache
from importlib import resources

from airflow_provider_batch._model.text import to_text

log = logging.getLogger(__name__)

_MAX_AGE_SECONDS = 3600


@dataclass(frozen=True)
class Login:
    """:param text: shell text that turns a plain session into a login. It may hold secrets."""

    umask: str
    text: str = field(repr=False)
    made_at: float = field(default_factory=time.monotonic)

    @property
    def is_old(self) -> bool:
        return time.monotonic() - self.made_at > _MAX_AGE_SECONDS

    def as_variables(self, *, umask_only: bool) -> str:
        """Shell text that sets what ``asking`` does."""
        return f"batch_umask={shlex.quote(self.umask)} batch_login={shlex.quote('' if umask_only else self.text)}"

    @classmethod
    def parse(cls, stdout: bytes, mark: str, host: str) -> Login | None:
        """From the output of a request that began with ``asking``. None if it did not get that far."""
        fields = stdout.partition(f"{mark[::-1]}\0".encode())[2].split(b"\0", 2)
        if len(fields) < 3:
            return None
        if not fields[0]:
            log.warning(
                "The login shell on %s ended without running a command, so its variables and umask are not used. "
                "Look for an exit or an exec in the account's profile.",
                host,
            )
        return cls(to_text(fields[0]), to_text(fields[1]))


def asking(mark: str, *, for_setup: bool) -> str:
    """Shell text that runs the login shell, and prints what ``Login.parse`` reads."""
    report = f'printf \'%s\\0\' {mark[::-1]} "$batch_umask" "$batch_login"'
    return f"batch_for_setup={'yes' if for_setup else ''}\n{_script()}{report}"


@cache
def _script() -> str:
    return resources.files("airflow_provider_batch._runtime").joinpath("login.sh").read_text()
