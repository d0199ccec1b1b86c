"""``airflow batch check``."""

from __future__ import annotations

import asyncio
import time
from argparse import Namespace
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

from airflow_provider_batch._admin import foreground
from airflow_provider_batch._airflow.background import Background
from airflow_provider_batch._airflow.connections import load_settings, settings_of
from airflow_provider_batch._model.errors import BatchError, InvalidInput, JobFailed, Outage
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.units import format_duration, parse_duration
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.time_limit import within
from airflow_provider_batch.cli._terminal import command, note, one_line, print_rows
from airflow_provider_batch.hooks.batch import BatchHook

_PROGRAMS = ("bash", "tar", "cat", "date", "dd", "head", "ln", "mkdir", "mv", "rm", "tail", "wc")
# Prints what is wrong, a line for each.
_LACKS = """
for each; do type -P "$each" >/dev/null || echo "$each is missing"; done
((BASH_VERSINFO >= 4)) || echo "bash $BASH_VERSION is older than 4"
! type -P tar >/dev/null || [[ $(tar --version 2>&1) =~ GNU\\ tar|bsdtar ]] || echo "tar is neither GNU's nor BSD's"
"""
_HISTORY_SECONDS = 30
_SHORT_LIFE = timedelta(hours=12)
_FIXES = {
    "connection": "Edit the connection under Admin > Connections, or with `airflow connections`.",
    "deployment": "Set the extra deployment to a name that no other Airflow uses.",
    "login": "Check host, port, login, key_file or password, and known_hosts. `ssh` must work for Airflow's user, "
    "and login_setup must succeed.",
    "programs": "Have bash 4 or later, coreutils, and GNU or BSD tar on the submit host's PATH.",
    "work_dir": "Set the extra work_dir to a writable directory that the cluster's nodes see too.",
    "scheduler": "Put its commands on the PATH with login_setup; or check client, rest_url, pool, schedd and token.",
    "credential": "Renew it, or set the extra proxy_command so that it is renewed for you.",
    "job": "Give the account or partition in the extra defaults, and a work_dir that the nodes see. "
    "If the queue is just busy, raise --timeout.",
    "history": "Ask the site for accounting or history. Without it, a job that ends unseen is judged by its own "
    "exit record, and one from a submit file counts as lost.",
}


@dataclass(frozen=True)
class Finding:
    step: str
    result: str
    detail: str = ""
    fix: str = ""


@command
def check(args: Namespace) -> bool:
    findings = list(_Walk(args.conn_id, parse_duration(args.timeout, "--timeout")).findings())
    seen = {finding.step for finding in findings}
    findings += [Finding(step, "skipped") for step in _FIXES if step not in seen]
    print_rows([asdict(finding) for finding in findings], args.output)
    return all(finding.result != "failed" for finding in findings)


class _Walk:
    """Each step returns what it saw, or raises. A step that later ones need ends the walk when it fails."""

    _settings: Settings
    _job_id: str

    def __init__(self, conn_id: str, timeout: timedelta) -> None:
        self._conn_id, self._timeout = conn_id, timeout

    def findings(self) -> Iterator[Finding]:
        steps: list[tuple[str, Callable[[], str], str]] = [
            ("connection", self._connection, "failed"),
            ("deployment", self._deployment, "warning"),
            ("login", self._on_site(_login), "failed"),
            ("programs", self._on_site(_programs), "failed"),
            ("work_dir", self._on_site(_work_dir), "failed"),
            ("scheduler", self._on_site(lambda site: site.scheduler.version()), "failed"),
            ("credential", self._credential, "warning"),
            ("job", self._on_site(self._job), "failed"),
            ("history", self._on_site(self._history), "warning"),
        ]
        for name, step, severity in steps:
            try:
                yield Finding(name, "ok", step())
            except BatchError as error:
                result = "failed" if isinstance(error, _Expired) else severity
                yield Finding(name, result, one_line(error), _FIXES[name])
                if result == "failed":
                    return

    def _on_site(self, step: Callable[[Site], Awaitable[str]]) -> Callable[[], str]:
        async def run() -> str:
            async with Site(self._settings) as site:
                return await step(site)

        return lambda: Background(run()).result()

    def _connection(self) -> str:
        # A person is waiting, so a refusal is reported and not retried.
        self._settings = load_settings(self._conn_id).model_copy(update={"submit_retry_intervals": ()})
        self._on_site(lambda site: asyncio.sleep(0, ""))()  # the scheduler refuses extras that it cannot use
        return self._settings.summary

    def _deployment(self) -> str:
        if self._settings.deployment is None:
            raise InvalidInput("Not set, so `airflow batch reap` cannot be used.")
        return self._settings.deployment

    def _credential(self) -> str:
        life = BatchHook(self._conn_id).credential_life()
        if life is None:
            return "no x509_proxy is set"
        left = f"The proxy is valid for {format_duration(life)}." if life else "The proxy is expired or missing."
        if self._settings.proxy_command:
            return f"{left} proxy_command renews it when needed."
        if life < _SHORT_LIFE:
            raise InvalidInput(left) if life else _Expired(left)
        return left

    async def _job(self, site: Site) -> str:
        limit = format_duration(self._timeout)
        note(f"Running a tiny job, for at most {limit}")
        spec, log = JobSpec(command="true", name="airflow-batch-check", walltime="5m"), _LastWords()
        try:
            outcome = await within(self._timeout.total_seconds(), foreground.run(site, spec, log, settings_of))
        except TimeoutError:
            raise JobFailed(f"It had not ended after {limit}. {'. '.join(log.lines[-2:])}") from None
        if outcome.verdict is not Verdict.SUCCESS:
            raise JobFailed(outcome.message)
        self._job_id = outcome.status.job_id
        return outcome.message

    async def _history(self, site: Site) -> str:
        if site.settings.conn_type == "batch_local":
            return "the local queue keeps its own"
        deadline = time.monotonic() + _HISTORY_SECONDS
        while not (await site.scheduler.history([site.scheduler.handle_for(self._job_id)]))[0]:
            if time.monotonic() > deadline:
                raise Outage(f"Job {self._job_id} is not in it {_HISTORY_SECONDS} s after its end.")
            await asyncio.sleep(min(5, site.settings.poll_interval))
        return f"knows job {self._job_id}"


class _Expired(BatchError):
    """No job can be submitted with this credential."""


class _LastWords:
    """A log that is quoted only if the job does not end."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def info(self, message: str, /, *args: Any) -> None:
        self.lines.append(message % args)

    warning = info


async def _login(site: Site) -> str:
    answer = await site.transport.run(["id", "-un"])
    if answer.returncode:
        raise Outage(f"A command on {site.transport.host} failed: {answer.err}")
    return f"{answer.out.strip()} on {site.transport.host}"


async def _programs(site: Site) -> str:
    if lacks := (await files.shell(site.transport, _LACKS, *_PROGRAMS)).out.splitlines():
        raise InvalidInput(f"On {site.transport.host}, {'; '.join(lacks)}.")
    return "bash, coreutils and tar"


async def _work_dir(site: Site) -> str:
    return (await site.paths()).work_dir
