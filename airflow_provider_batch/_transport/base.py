"""
The one thing a transport does: run an argv on the submit host, and tell its answer from login noise.

The account's shell sees only ``BOOTSTRAP``, which is the same every time and valid in sh, csh and fish alike.
Arguments and variables follow on stdin, so they need no second quoting and have no length limit.
"""

from __future__ import annotations

import secrets
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from airflow_provider_batch._model.errors import InvalidInput, Outage, Unreachable
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._transport.login import Login, asking
from airflow_provider_batch._transport.process import Completed
from airflow_provider_batch._transport.streaming import Flow

# Takes the script that follows. With -p, bash ignores exported functions, BASH_ENV, SHELLOPTS and CDPATH.
BASH = ("bash", "--norc", "-pc")
# In a UTF-8 locale, `read` can drop a byte from text that is not UTF-8.
BOOTSTRAP = (
    'while read -r batch_text; do if [ "$batch_text" = BEGIN ]; then '
    'LC_ALL=C IFS= read -r -d "" batch_text; eval "$batch_text"; exit; fi; done'
)
# A start-up file that reads a few lines of stdin eats these in place of ours.
_PADDING = "\n" * 16
# When a time limit sends SIGTERM, this shell stays until the SIGKILL for all that is left of its process group.
_BEGINNING = "set +o posix; export -n SHELLOPTS BASHOPTS; unset TAR_OPTIONS; trap 'sleep 5' TERM"
_AS_LOGIN = 'shopt -s extglob; eval "$batch_login" 2>/dev/null'
# A trace left on would print our marks, and the variables, which may be secrets.
_SETUP = "{{ builtin shopt -s expand_aliases; builtin eval {}; batch_code=$?; builtin set +aeuvx; }} </dev/null >&2"
# A child that keeps the output open holds up the answer. This shell waits too, so that its time limit ends that child.
_UNTIL_OUTPUT_ENDS = "{{ {{ {}; }} 2>&1 >&3 3>&- | builtin command -p cat >&2; }} 3>&1 | builtin command -p cat"

DEFAULT_TIMEOUT = 60.0
STALL_TIMEOUT = 300.0

# For the whole process, since a hook makes a transport for each call.
_logins: dict[Hashable, Login] = {}


def forget_logins() -> None:
    """The next command that needs a profile reads it anew."""
    _logins.clear()


class SetupFailed(Outage, InvalidInput):
    """As for a missing command, that is a wrong connection before the first job, and an outage while jobs wait."""


@dataclass(frozen=True)
class Frame:
    mark: str = field(default_factory=lambda: secrets.token_hex(12))

    def request(
        self,
        argv: Sequence[str],
        login: str,
        env: Mapping[str, str | None] | None = None,
        cwd: str | None = None,
        setup: str | None = None,
        *,
        is_foreign: bool = False,
    ) -> bytes:
        """
        The bytes to send before the command's own stdin.

        :param login: shell text that sets ``batch_umask`` and ``batch_login``, or nothing
        :param is_foreign: the command is not wholly ours, so it may leave children
        """
        lines = ['[[ ! $batch_umask ]] || umask "$batch_umask"', _AS_LOGIN]
        if setup:
            lines.append(_SETUP.format(shlex.quote(setup)))
            lines.append(f"[[ $batch_code == 0 ]] || {{ builtin printf {self.mark}%d $batch_code >&2; builtin exit; }}")
        lines += [f"builtin printf {self.mark}", f"builtin printf {self.mark} >&2"]
        for name, value in (env or {}).items():
            lines.append(f"builtin unset {name}" if value is None else f"builtin export {name}={shlex.quote(value)}")
        # A job may copy exported shell options from its scheduler's client, but no shell of ours must.
        options = "" if argv[0] == "bash" else '${batch_options:+env} "${batch_options[@]}" '
        command = f"builtin command {options}{shlex.join(argv)}"
        lines.append(f"builtin cd -- {shlex.quote(cwd)} && {command}" if cwd else command)
        lines[-1] += f"; builtin printf {self.mark}%d{self.mark} $? >&2"
        if is_foreign:
            lines[-1] = _UNTIL_OUTPUT_ENDS.format(lines[-1])
        # The braces are read as a whole, before the login or the set-up has defined any alias.
        return to_bytes("\n".join([f"{_PADDING}BEGIN", _BEGINNING, login, "{", *lines, "}\0"]))

    def answer(self, raw: Completed) -> Completed | None:
        """The command's own output and exit code, or None if it was not seen to finish."""
        mark = self.mark.encode()
        _, began, stdout = raw.stdout.partition(mark)
        parts = raw.stderr.rsplit(mark, 3)
        if raw.returncode != 0 or not began or len(parts) != 4 or not parts[2].isdigit():
            return None
        # If the program is missing, the set-up may have said why.
        return Completed(int(parts[2]), stdout, parts[0] + parts[1] if parts[2] == b"127" else parts[1])


class Transport(ABC):
    """The way to the submit host, be that this machine or one behind SSH. ``host`` is its name for messages."""

    def __init__(self, host: str, login_setup: str | None, account: Hashable = None) -> None:
        """:param account: equal for transports whose login shells are alike"""
        self.host = host
        self._login_setup = login_setup
        self._account = (account, bool(login_setup))

    async def run(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        env: Mapping[str, str | None] | None = None,
        cwd: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        setup: bool = True,
        umask: bool = True,
    ) -> Completed:
        """
        Return the command's exit code and output; a missing program gives 127.

        :param env: variables to set, or with None to unset; they never show in a process list
        :param setup: give it the account's login environment, and run the connection's ``login_setup`` first
        :param umask: give it the account's umask. With neither, no login shell is ever started for it.
        :raises Outage: the command was not seen to finish. It may have run all the same.
        """
        frame, login, what = Frame(), _logins.get(self._account), f"{argv[0]} on {self.host}"
        # A short time limit leaves no room for a slow profile.
        must_ask = (setup or umask) and (login is None or (login.is_old and timeout >= DEFAULT_TIMEOUT))
        if must_ask:
            what += ", or the account's login shell before it,"
        prelude = self._prelude(frame, None if must_ask else login, setup) if setup or umask else ""
        request = frame.request(argv, prelude, env, cwd, self._login_setup if setup else None, is_foreign=setup)
        raw = await self._exchange(request + stdin, timeout, what)
        if must_ask and (login := Login.parse(raw.stdout, frame.mark, self.host)):
            _logins[self._account] = login
        return self._answer(frame, raw, argv)

    def _prelude(self, frame: Frame, login: Login | None, setup: bool) -> str:
        if login:
            return login.as_variables(umask_only=not setup)
        return asking(frame.mark, for_setup=bool(self._login_setup)) + ("" if setup else "; batch_login=")

    async def stream(
        self,
        argv: Sequence[str],
        *,
        source: Iterable[bytes] = (),
        sink: Callable[[bytes], object] = len,
        timeout: float = STALL_TIMEOUT,
    ) -> Completed:
        """
        Like ``run``, for any amount of data: stdin comes from ``source``, and stdout goes to ``sink``.

        Both may block, and what they raise ends the command. The sink may get noise from a logout at the end.

        :param timeout: how long no byte may move
        """
        frame = Frame()
        flow = Flow(frame.mark.encode(), iter(source), sink)
        request = frame.request(argv, self._prelude(frame, _logins.get(self._account), setup=False))
        raw = await self._stream(request, flow, timeout, f"A copy on {self.host}")
        return self._answer(frame, raw, argv)

    def _answer(self, frame: Frame, raw: Completed, argv: Sequence[str]) -> Completed:
        if (answer := frame.answer(raw)) is None:
            words, _, code = raw.err.partition(frame.mark)
            if code.isdigit() and frame.mark.encode() not in raw.stdout:
                raise SetupFailed(f"login_setup failed on {self.host} with exit code {code}. {words[-500:]}".strip())
            said = raw.err.replace(frame.mark, "")[-500:] or f"exit code {raw.returncode}"
            raise Unreachable(f"The shell on {self.host} ended before {argv[0]} had finished: {said}")
        return answer

    @abstractmethod
    async def _exchange(self, request: bytes, timeout: float, what: str) -> Completed:
        """Run ``BOOTSTRAP`` in bash on the submit host, with ``request`` as its stdin."""

    @abstractmethod
    async def _stream(self, request: bytes, flow: Flow, timeout: float, what: str) -> Completed:
        """The same, through ``stream_process``."""
