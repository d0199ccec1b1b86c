"""
Finds an environment on the submit host, or starts to build it. It needs Python 3.9 and nothing else.

Builds are ``environments/v1-HASH/NUMBER``. Each has a directory of its own, so none can spoil another, and there is no
lock to break. One file's name is a build's state, and only a rename changes it: ``building`` becomes ``ready``,
``failed`` or ``lost``, and ``ready`` becomes ``damaged``. A builder keeps writing to ``building``, and each use
touches ``ready``.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import platform
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

SERIES = "v1-"
BUILDING, READY, FAILED, LOST, DAMAGED = "building", "ready", "failed", "lost", "damaged"
VENV, LOG, MANIFEST = "venv", "log", "files"
CONSTRAINT = "constraint: "  # begins each line that came from a constraints file
FIND_LINKS = "--find-links "  # before an address, or a path with no quotes
LOGIN_IN_ADDRESS = re.compile(r"(https?://)([^\s/]+)@([^\s/\"']+)")

_CHECK_SECONDS = 0.2
_HEARTBEATS_PER_SILENCE = 24
_NOT_INHERITED = ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")
_VARIABLES = {
    **dict.fromkeys(("PIP_NO_INPUT", "PIP_DISABLE_PIP_VERSION_CHECK", "PYTHONUNBUFFERED", "NO_COLOR"), "1"),
    **dict.fromkeys(("PIP_USER", "GIT_TERMINAL_PROMPT"), "0"),
    "UV_COMPILE_BYTECODE": "1",
    "UV_LINK_MODE": "copy",  # a link to its cache would look old to a purge
}
_NO_INSTALLER = (
    "This Python has neither ensurepip nor pip, and uv is not on the PATH. "
    "Install uv for this account, or put pip's own wheel in a --find-links directory."
)


class Refusal(Exception):
    """The text is for the user."""


def main(request: dict[str, Any]) -> None:
    """Print a line of JSON: the ``build`` and its ``state``, or a ``refusal``."""
    try:
        if sys.argv[1] != sys.version:
            raise Refusal(f"{sys.executable} is another Python when it is started by itself, as in a container")
        needs = Needs(request["requirements"])
        series = Path(request["root"], SERIES + needs.digest())
        answer = find_or_start(series, needs, request["silent_seconds"], request["longest_seconds"])
    except Refusal as refusal:
        answer = {"refusal": str(refusal)}
    except OSError as error:
        sys.exit(str(error))
    sys.stdout.write(json.dumps(answer) + "\n")


class Needs:
    """Requirements without their logins, since pip and git put addresses on the command lines of their children."""

    def __init__(self, lines: list[str]) -> None:
        self.logins: dict[str, tuple[str, str]] = {}
        self.git_logins: list[str] = []
        self.wheel_directories: list[Path] = []
        self.lines = [self._plain(line) for line in lines]

    def _plain(self, line: str) -> str:
        line = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: os.environ.get(found[1]) or found[0], line)
        place = os.path.expanduser(line.removeprefix(FIND_LINKS))
        if line.startswith(FIND_LINKS) and os.path.isabs(place):
            self.wheel_directories.append(Path(place))
            return FIND_LINKS + Path(place).as_uri()  # pip and uv differ on quotes
        try:
            line = LOGIN_IN_ADDRESS.sub(self._take_login, line)
            _ = [urlsplit(address).port for address in re.findall(r"https?://[^\s\"';]+", line)]
        except ValueError:  # the installer would quote it, password and all
            raise Refusal("an address is malformed. In a password, write / as %2F") from None
        return line

    def _take_login(self, found: re.Match[str]) -> str:
        scheme, place = found[1], found[3]
        user, _, password = found[2].partition(":")
        host, login = urlsplit(scheme + place).hostname or "", (unquote(user), unquote(password))
        if found.string[: found.start()].endswith("git+"):
            self.git_logins.append(f"{scheme}{user}:{password}@{place}\n")
        elif self.logins.setdefault(host, login) != login:
            raise Refusal(f"they have two logins for {host}, and can have only one for each host")
        return scheme + place

    def digest(self) -> str:
        """An environment links to its interpreter, so the place of that counts too."""
        python = [sys.implementation.name, sys.version_info[:3], sys.abiflags, os.path.realpath(sys.base_prefix)]
        what = [self.lines, python, sys.platform, platform.machine(), platform.libc_ver()]
        return hashlib.sha256(json.dumps(what).encode()).hexdigest()[:20]


def find_or_start(series: Path, needs: Needs, silent_seconds: float, longest_seconds: float) -> dict[str, Any]:
    series.mkdir(parents=True, exist_ok=True)
    number = max((int(name) for name in os.listdir(series) if name.isdecimal()), default=0)
    build, answer = series / str(number), {}
    # In the order of the states, since the build may end meanwhile.
    with contextlib.suppress(FileNotFoundError):
        if _silence_of(build / BUILDING) < silent_seconds:
            return {"build": str(build), "state": BUILDING}
        (build / BUILDING).rename(build / LOST)
        answer = {"replaces": f"The build in {build} was killed"}
    with contextlib.suppress(FileNotFoundError):
        os.utime(build / READY)  # first, so that `clean` either sees this use or has taken the file away
        if not (missing := _missing_file(build)):
            return {"build": str(build), "state": READY}
        (build / READY).rename(build / DAMAGED)
        answer = {"replaces": f"{missing} is gone, perhaps to a purge"}
    if _claim(build := series / str(number + 1)) and _is_detached_child(build / LOG):
        try:
            Builder(build, needs, silent_seconds / _HEARTBEATS_PER_SILENCE, longest_seconds).run()
        finally:
            os._exit(0)
    return {"build": str(build), "state": BUILDING, **answer}


def _silence_of(heartbeat: Path) -> float:
    """By the file system's clock, which all login nodes share. Opening a file makes NFS look at it anew."""
    with heartbeat.open() as file:
        os.utime(series := heartbeat.parents[1])
        return series.stat().st_mtime - os.fstat(file.fileno()).st_mtime


def _missing_file(build: Path) -> str | None:
    """A purge takes many files, so a sample will do where there is no time for all."""
    if not (build / MANIFEST).exists():
        return str(build / MANIFEST)
    names = os.fsdecode((build / MANIFEST).read_bytes()).split("\0")
    first, deadline = random.randrange(len(names)), time.monotonic() + _CHECK_SECONDS
    for count, name in enumerate(["bin/python", "pyvenv.cfg", *names[first:], *names[:first]]):
        if not os.path.exists(path := f"{build}/{VENV}/{name}"):
            return path
        if count > 1 and time.monotonic() > deadline:
            break
    return None


def _claim(build: Path) -> bool:
    """No directory can be renamed over one with files. NFS may misreport a rename, so the result is looked at."""
    draft = build.with_name(f"draft-{os.urandom(8).hex()}")
    draft.mkdir()
    try:
        (draft / BUILDING).write_text("0")
        (draft / LOG).touch(0o600)
        ours = (draft / LOG).stat()
        with contextlib.suppress(OSError):
            draft.rename(build)
        return os.path.samestat(ours, (build / LOG).stat())
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _is_detached_child(log: Path) -> bool:
    """Returns twice. The child has no part in our session, and holds none of its pipes open."""
    streams = [os.open(os.devnull, os.O_RDONLY), *[os.open(log, os.O_WRONLY | os.O_APPEND)] * 2]
    if child := os.fork():
        os.waitpid(child, 0)
        return False
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.closerange(3, 1024)
    if os.fork():
        os._exit(0)
    return True


class Builder:
    def __init__(self, build: Path, needs: Needs, heartbeat_seconds: float, longest_seconds: float) -> None:
        self._build, self._needs, self._venv = build, needs, build / VENV
        self._heartbeat_seconds, self._longest_seconds = heartbeat_seconds, longest_seconds
        self._began = self._last_heartbeat = time.monotonic()
        self._variables = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        self._variables |= _VARIABLES
        self._logins = build / "logins"

    def run(self) -> None:
        try:
            try:
                self._install()
            finally:
                shutil.rmtree(self._logins, ignore_errors=True)
            self._write_manifest()
            self._call(["sync", "-f", VENV], may_fail=True)  # or a power cut could leave a ready one of empty files
            (self._build / BUILDING).rename(self._build / READY)
        except Exception as error:
            shutil.rmtree(self._venv, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.write(2, os.fsencode(f"{error}\n"))
                os.fsync(2)
            (self._build / BUILDING).rename(self._build / FAILED)

    def _install(self) -> None:
        lines, python = self._needs.lines, str(self._venv / "bin/python")
        _write(self._build / "requirements.txt", [f"{each}\n" for each in lines if not each.startswith(CONSTRAINT)])
        arguments = ["-r", "requirements.txt"]
        if constraints := [f"{each.removeprefix(CONSTRAINT)}\n" for each in lines if each.startswith(CONSTRAINT)]:
            _write(self._build / "constraints.txt", constraints)
            arguments += ["-c", "constraints.txt"]
        self._offer_logins()
        self._call([sys.executable, "-m", "venv", "--without-pip", str(self._venv)])
        self._call([*self._installer(python), *arguments])

    def _installer(self, python: str) -> list[str]:
        if shutil.which("uv"):
            return ["uv", "pip", "install", "--python", python]
        if find_spec("ensurepip") and self._call([python, "-m", "ensurepip"], may_fail=True):
            return [python, "-m", "pip", "install"]
        if wheels := sorted(wheel for each in self._needs.wheel_directories for wheel in each.glob("pip-*.whl")):
            return [python, f"{wheels[-1]}/pip", "install"]
        if self._call([sys.executable, "-m", "pip", "--version"], may_fail=True):
            return [sys.executable, "-m", "pip", "--python", python, "install"]
        raise Refusal(_NO_INSTALLER)

    def _offer_logins(self) -> None:
        self._logins.mkdir(0o700)
        if self._needs.logins:
            own = Path(os.environ.get("NETRC") or os.path.expanduser("~/.netrc"))
            entries = [
                f"\nmachine {host} login {_netrc_word(user)} password {_netrc_word(password)}\n"
                for host, (user, password) in self._needs.logins.items()
            ]
            self._variables["NETRC"] = _write(
                self._logins / "netrc", [own.read_text() if own.exists() else "", *entries]
            )
        if self._needs.git_logins:
            self._variables["BATCH_GIT_LOGINS"] = _write(self._logins / "git", self._needs.git_logins)
            helper = 'store --file="$BATCH_GIT_LOGINS"'
            self._variables["GIT_CONFIG_PARAMETERS"] = f"'credential.helper=' 'credential.helper={helper}'"

    def _call(self, argv: list[str], *, may_fail: bool = False) -> bool:
        process = subprocess.Popen(argv, cwd=self._build, env=self._variables, start_new_session=True)
        try:
            while process.returncode is None:
                self._show_life()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(self._heartbeat_seconds)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        if process.returncode and not may_fail:
            code = process.returncode
            how = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
            raise Refusal(f"`{' '.join([os.path.basename(argv[0]), *argv[1:3]])}` {how}.")
        return not process.returncode

    def _show_life(self) -> None:
        """Raises once this build has been given up as lost."""
        if (now := time.monotonic()) - self._began > self._longest_seconds:
            raise Refusal(f"The build took longer than the limit of {self._longest_seconds:g} s.")
        if now - self._last_heartbeat >= self._heartbeat_seconds:
            self._last_heartbeat = now
            with (self._build / BUILDING).open("r+") as file:
                file.write(f"{now - self._began:.3f}")

    def _write_manifest(self) -> None:
        """Shuffled, so that any stretch of it is a fair sample."""
        names = []
        for directory, _, files in os.walk(self._venv):
            self._show_life()
            if not directory.endswith("__pycache__"):
                names += [os.path.relpath(os.path.join(directory, name), self._venv) for name in files]
        random.shuffle(names)
        (self._build / MANIFEST).write_bytes(os.fsencode("\0".join(names)))


def _write(path: Path, texts: list[str]) -> str:
    path.touch(0o600)
    path.write_text("".join(texts), encoding="utf-8")
    return str(path)


def _netrc_word(word: str) -> str:
    """Python reads quotes here only from 3.11, so they are used only where needed."""
    if re.fullmatch(r"[^\s\"\\#][^\s\\]*", word):
        return word
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'
