"""The one SSH login that all processes on this machine share for a connection, and their locks on it."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import hashlib
import json
import os
import random
import re
import shlex
import stat
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

from pydantic import SecretStr

from airflow_provider_batch._model.errors import AccessDenied, InvalidInput, Outage, Unreachable
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.text import to_bytes, to_text
from airflow_provider_batch._transport.process import run_process, started
from airflow_provider_batch._transport.time_limit import within

LOGIN_TIMEOUT = 45
IDLE_SECONDS = 600
# All who wait behind a failed login share its answer for this long: sites ban hosts that keep failing.
_FAILURE_SECONDS = 2
_KEY_LINE = re.compile(r"\s(ssh-|ecdsa-|sk-)\S+ AAAA")
_UNREADABLE_KEY = "unreadable key: "
_KEY_FAULTS = {
    r"\\n": "its line breaks have become the two characters \\n. In JSON, write each with one backslash",
    r"^-----BEGIN [^\n]*-----END": "its line breaks have been lost. In JSON, write each as \\n",
    r"^(ssh-|ecdsa-|sk-|-+ ?BEGIN [A-Z0-9 ]*PUBLIC)": "it is the public half of the key",
    r"^PuTTY": "it is in PuTTY's format. Export it as an OpenSSH key",
    r"^[~/]\S*$": "it is a path, which belongs in key_file",
    r"^-----BEGIN (?![\s\S]*-----END)": "its end is missing",
}
_SOFT_OPTIONS = ("StrictHostKeyChecking=yes", "ConnectTimeout=20", "ServerAliveInterval=15", "ServerAliveCountMax=3")


class SshMaster:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._secrets = [_reveal(settings.password), _reveal(settings.private_key)]
        identity = [settings.host, settings.port, settings.login, settings.key_file, settings.known_hosts]
        digest = hashlib.sha256(json.dumps([*identity, settings.ssh_options, *self._secrets]).encode())
        self.stem = _runtime_directory() / digest.hexdigest()[:24]
        self._socket: str | None = None

    def ssh(self, *options: str) -> list[str]:
        """For each option ssh takes the first value: these, then the user's, then our defaults."""
        settings = self._settings
        argv = ["ssh", "-T", "-o", "RemoteCommand=none", "-o", "ClearAllForwardings=yes", *options]
        argv += ["-p", str(settings.port)] if settings.port else []
        argv += ["-l", settings.login] if settings.login else []
        for option in (*settings.ssh_options, *_SOFT_OPTIONS):
            argv += ["-o", option]
        return [*argv, "--", str(settings.host)]

    async def socket(self) -> str:
        """The control socket. The user's own wins, because it may hold a session opened with a second factor."""
        if self._socket is None:
            config = await run_process(self.ssh("-G"), timeout=LOGIN_TIMEOUT, what="ssh -G")
            if config.returncode:
                raise InvalidInput(f"Connection {self._settings.conn_id!r}: ssh rejects its options: {config.err}")
            theirs = re.search(r"^controlpath (?!none$)(.+)$", config.out, re.MULTILINE)
            self._socket = theirs[1].replace("%", "%%") if theirs else f"{self.stem}.sock"
        with _using_runtime_directory():  # a socket in a directory that others can write to could be anyone's
            return self._socket

    async def ensure(self) -> None:
        """Log in, unless someone has."""
        socket = await self.socket()
        failure = self.stem.with_suffix(".failure")
        async with one_of([self.stem.with_suffix(".login")], timeout=2 * LOGIN_TIMEOUT, what="another SSH login"):
            check = await run_process(self.ssh("-S", socket, "-O", "check"), timeout=10, what="The SSH master")
            if check.returncode == 0:
                return
            with _using_runtime_directory():
                if failure.exists() and time.time() - failure.stat().st_mtime < _FAILURE_SECONDS:
                    raise self._explain(to_text(failure.read_bytes()))
                if "Connection refused" in check.err:  # left by a master that was killed; it would block a new one
                    os.unlink(socket.replace("%%", "%"))
                if said := await self._log_in(socket):
                    failure.write_bytes(to_bytes(said))
                    raise self._explain(said)

    async def _log_in(self, socket: str) -> str | None:
        """Return ssh's complaint if it fails. The master outlives us, so it gets none of our pipes."""
        with tempfile.TemporaryDirectory(dir=self.stem.parent) as scratch, tempfile.TemporaryFile(dir=scratch) as log:
            key_file = self._key_file(Path(scratch))
            options, env = self._credentials(Path(scratch), key_file)
            argv = self.ssh("-M", "-N", "-f", "-S", socket, "-o", f"ControlPersist={IDLE_SECONDS}", *options)
            nowhere = asyncio.subprocess.DEVNULL
            async with started(argv, stdin=nowhere, stdout=nowhere, stderr=log, env=env, cwd="/") as process:
                try:
                    if await within(LOGIN_TIMEOUT, process.wait()) == 0:
                        return None
                except TimeoutError:
                    return f"no answer within {LOGIN_TIMEOUT} s"
            log.seek(0)
            said = " ".join(log.read().decode(errors="replace").split())[-1000:] or "ssh failed without a message"
            if key_file and "Permission denied" in said and (fault := await self._fault_of_key(key_file, env)):
                return _UNREADABLE_KEY + fault
            return said

    async def _fault_of_key(self, path: str, env: dict[str, str]) -> str | None:
        """Why the key cannot be read, if that is so. ssh passes over such a key, and says only that we were denied."""
        path = os.path.expanduser(path)  # noqa: ASYNC240 (it reads no file)
        argv = ["ssh-keygen", "-y", "-f", path, *([] if self._settings.password else ["-P", ""])]
        answer = await run_process(argv, env=env, timeout=LOGIN_TIMEOUT, what="ssh-keygen")
        if answer.returncode == 0 or "No such file" in answer.err:
            return None
        known = (why for pattern, why in _KEY_FAULTS.items() if re.search(pattern, self._secrets[1].strip()))
        if "passphrase" in answer.err:
            return "it has a passphrase, and the connection's password is not that"
        return next(known, None) or f"ssh-keygen says: {answer.err.splitlines()[-1].rpartition(': ')[2]}"

    def _key_file(self, scratch: Path) -> str | None:
        text = self._secrets[1].replace("\r\n", "\n").strip()
        return _write(scratch / "key", text) if text else self._settings.key_file

    def _credentials(self, scratch: Path, key_file: str | None) -> tuple[list[str], dict[str, str]]:
        """Options and environment for logging in. Secrets go in files that last only as long as the login does."""
        settings = self._settings
        password = self._secrets[0]
        env = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        options = []
        if key_file:
            options += [f"IdentityFile={_config_word(key_file)}", "IdentitiesOnly=yes"]
        if known_hosts := settings.known_hosts:
            path = _write(scratch / "hosts", known_hosts) if _KEY_LINE.search(known_hosts) else known_hosts
            options.append(f"UserKnownHostsFile={_config_word(path)}")
        if password:
            program = f"#!/bin/sh\nexec cat {shlex.quote(_write(scratch / 'password', password))}"
            env |= {"SSH_ASKPASS": _write(scratch / "askpass", program, 0o700), "SSH_ASKPASS_REQUIRE": "force"}
            env["DISPLAY"] = env.get("DISPLAY") or "none"  # before 8.4, OpenSSH uses SSH_ASKPASS only if there is one
            if not os.access(env["SSH_ASKPASS"], os.X_OK):
                raise AccessDenied(
                    f"ssh cannot be given the password of connection {settings.conn_id!r}, because "
                    f"{self.stem.parent} on this Airflow host is mounted noexec. Use a key without a passphrase."
                )
        options.append("NumberOfPasswordPrompts=1" if password else "BatchMode=yes")
        return [word for option in options for word in ("-o", option)], env

    def _explain(self, said: str) -> Outage:
        settings = self._settings
        if said.startswith(_UNREADABLE_KEY):
            key = "private_key" if settings.private_key else f"key_file {settings.key_file}"
            why = said.removeprefix(_UNREADABLE_KEY)
            return AccessDenied(f"The {key} of connection {settings.conn_id!r} cannot be read: {why}.")
        if "Host key verification failed" in said:
            return AccessDenied(
                f"The host key of {settings.host} is unknown or has changed. Check it with the site, then add it to "
                f"~/.ssh/known_hosts or to the known_hosts extra of connection {settings.conn_id!r}. ssh said: {said}"
            )
        if "no such identity" in said and settings.key_file:
            return AccessDenied(
                f"The key_file {settings.key_file} of connection {settings.conn_id!r} is not on this Airflow host. "
                f"Workers and triggerer all need it; or put the key in the private_key extra. ssh said: {said}"
            )
        if "Permission denied" in said or "Too many authentication failures" in said:
            return AccessDenied(
                f"{settings.host} rejected the SSH credential of connection {settings.conn_id!r}: it is wrong or has "
                f"expired, or a session opened with a second factor has closed. ssh said: {said}"
            )
        return Unreachable(f"Could not log in to {settings.host}: {said}")


def _reveal(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""


def _write(path: Path, text: str, mode: int = 0o600) -> str:
    path.touch(mode)
    path.write_bytes(to_bytes(text + "\n"))
    return str(path)


def _config_word(path: str) -> str:
    """ssh_config splits values at spaces and expands ``%``."""
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _runtime_directory() -> Path:
    """The same for every process. TMPDIR differs between them, and can be too long for a socket."""
    return Path(f"/tmp/airflow-batch-{os.getuid()}")


@contextlib.contextmanager
def _using_runtime_directory() -> Iterator[None]:
    """It is there and private in the block. Cleaners remove it and disks fill up, so a failure is an outage."""
    path = _runtime_directory()
    try:
        path.mkdir(mode=0o700, exist_ok=True)
        found = path.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise AccessDenied(
                f"{path} must be a directory that only this user can use. Remove it, and it is made anew."
            )
        yield
    except OSError as error:
        raise Unreachable(f"SSH needs {path} on this Airflow host, and cannot use it: {error.strerror}") from error


@contextlib.asynccontextmanager
async def one_of(paths: Sequence[Path], *, timeout: float, what: str) -> AsyncIterator[None]:
    """Hold whichever of these lock files comes free first. A lock dies with its holder."""
    deadline = time.monotonic() + timeout
    while (descriptor := next((held for held in map(_try_lock, paths) if held is not None), None)) is None:
        if time.monotonic() > deadline:
            raise Unreachable(f"Waited {timeout:g} s in vain for {what}")
        await asyncio.sleep(random.uniform(0.01, 0.05))
    try:
        yield
    finally:
        os.close(descriptor)


def _try_lock(path: Path) -> int | None:
    with _using_runtime_directory():
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor
