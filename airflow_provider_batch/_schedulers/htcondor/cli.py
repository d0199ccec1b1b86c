"""The site's own command-line tools on the submit host, and what they print."""

from __future__ import annotations

import asyncio
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import AccessDenied, Outage, SubmitRefused
from airflow_provider_batch._model.submission import MAX_JOBS_PER_SUBMISSION, Rendered
from airflow_provider_batch._schedulers.checks import OtherColumns, QueryCheck, pass_on_warnings
from airflow_provider_batch._schedulers.htcondor.ads import IDENTITY, Ad
from airflow_provider_batch._schedulers.htcondor.client import (
    ANY_SCHEDD,
    Action,
    Answer,
    Client,
    failed_call,
    failed_submit,
    keeps_no_history,
    submit_cwd,
    submit_timeout,
)
from airflow_provider_batch._schedulers.htcondor.constraints import NO_JOB
from airflow_provider_batch._schedulers.htcondor.settings import HTCondorSettings
from airflow_provider_batch._schedulers.token import Token
from airflow_provider_batch._transport.base import BASH, DEFAULT_TIMEOUT, Transport
from airflow_provider_batch._transport.process import Completed
from airflow_provider_batch._transport.work_dir import expand_work_dir

_TOOLS = {Action.REMOVE: "condor_rm", Action.HOLD: "condor_hold", Action.RELEASE: "condor_release"}
# History records to read when no job bounds the scan, and when one does. The tool reads some 7,000 a second.
_BLIND_SCAN, _BOUNDED_SCAN = 20_000, 200_000
_CLOCK = re.compile(r"^clock (\d+)$", re.MULTILINE)
# HTCondor reads tokens only from files. This one exists for the length of a command, and no other is looked at.
_WITH_TOKEN = r"""
base=$1; shift; case $base in "~" | "~/"*) base=$HOME${base:1} ;; esac
mkdir -p -- "$base" && own=$(mktemp -d "$base/.token.XXXXXXXX") || exit
trap 'rm -rf -- "$own"' EXIT
(umask 077 && cat >"$own/token") || exit
_CONDOR_SEC_TOKEN_DIRECTORY=$own _CONDOR_SEC_TOKEN_SYSTEM_DIRECTORY=$own \
    _CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS=IDTOKENS "$@"
"""

# -json leaves expressions such as RequestMemory unevaluated, and -af separates values by what a reason may contain.
_START, _SEPARATOR, _END = "\x02", "\x1f", "\x03"
_RECORD = re.compile(f"{_START}([^{_START}{_END}]*)({_END}?)")
# What the tools print when a site's wrapper has dropped our format.
_OTHER_LIST = re.compile(r"^(Total for query|OWNER +BATCH_NAME|\s*ID +OWNER|ClusterId = \d)", re.MULTILINE)
_CONSTANTS = {"true": True, "false": False, "undefined": None}
_RANGE = re.compile(r"^(\d+)\.(\d+) - \1\.(\d+)\s*$", re.MULTILINE)
_SENTENCE = re.compile(r"^(\d+) job\(s\) submitted to cluster (\d+)\.\s*$", re.MULTILINE)
_DONE = "1"


class CommandLineClient(Client):
    def __init__(self, settings: HTCondorSettings, transport: Transport) -> None:
        self._settings = settings
        self._transport = transport
        self._token = Token(settings, transport)
        self._work_dir = ""
        self._pool = ["-pool", settings.pool] if settings.pool else []
        self._query_check = QueryCheck(
            self._is_own_condor_q, lambda: self.query(None, NO_JOB, IDENTITY, factories=False)
        )

    async def version(self) -> str:
        answer = await self._checked(["condor_version"])
        for tool in ("condor_submit", "condor_qedit", *_TOOLS.values()):  # these cannot be tried without a job
            tried = await self._run([tool, "-version"])
            if tried.returncode and not re.search(r"-version|usage", tried.out + tried.err, re.IGNORECASE):
                raise _failure(tool, tried)
        match = re.search(r"CondorVersion: (\S+)", answer.out)
        return match[1] if match else "of unknown version"

    async def setting(self, name: str) -> str | None:
        answer = await self._run(["condor_config_val", "-schedd", *self._address(None), name])
        return None if answer.returncode else answer.out.strip().rpartition("\n")[2]

    async def machines(self, constraint: str, attributes: Sequence[str], *, limit: int) -> Sequence[Ad]:
        argv = ["condor_status", *self._pool, "-limit", str(limit), "-constraint", constraint]
        answer = await self._checked([*argv, *format_arguments(attributes)])
        return await asyncio.to_thread(lambda: parse_ads(answer.out, attributes))

    async def submit(self, rendered: Rendered) -> list[str]:
        await self._query_check.before_submit()
        submission = rendered.submission
        argv = ["condor_submit", *self._address(None), "-terse", "-maxjobs", str(MAX_JOBS_PER_SUBMISSION)]
        argv.append(f"{submission.directory}/{job_directory.SUBMITTED}")
        answer = await self._run(argv, cwd=submit_cwd(rendered), timeout=submit_timeout(rendered))
        clusters = parse_submitted(answer.out)
        if answer.returncode and clusters:
            raise Outage(f"condor_submit named cluster {clusters[0][0]}, and then failed: {answer.err[-500:]}")
        if answer.returncode:
            said = "\n".join(filter(None, (answer.out.strip(), answer.err)))
            is_verdict = bool(re.search(r"\bERROR\b|: cd: ", said))
            raise failed_submit("condor_submit", said, is_verdict=is_verdict, was_not_found=answer.was_not_found)
        if not clusters and not answer.stdout.strip() and not submission.spec.kind.is_wrapped:
            raise SubmitRefused(f"{submission.source_name} queues no job. {answer.err}".strip())
        if not clusters:
            raise Outage(f"condor_submit named no job: {answer.out[-500:]} {answer.err[-500:]}")
        pass_on_warnings(submission, answer.err)
        return [f"{cluster}.{index}" for cluster, indexes in clusters for index in indexes]

    async def _is_own_condor_q(self) -> bool:
        answer = await self._run([*self._condor_q(None, NO_JOB, IDENTITY, only_mine=False), "-version"])
        return answer.returncode == 0 and "CondorVersion" in answer.out

    def _condor_q(
        self, schedd: str | None, constraint: str, attributes: Sequence[str], *, only_mine: bool
    ) -> list[str]:
        argv = ["condor_q", *self._address(schedd), *([] if only_mine else ["-allusers"])]
        return [*argv, "-constraint", constraint, *format_arguments(attributes)]

    async def query(
        self,
        schedd: str | None,
        constraint: str,
        attributes: Sequence[str],
        *,
        factories: bool,
        only_mine: bool = False,
    ) -> Answer:
        argv = self._condor_q(schedd, constraint, attributes, only_mine=only_mine)
        script = 'date "+clock %s" && ' + ('"$@" -factory && ' if factories else "") + '"$@"'
        answer = await self._checked(argv, schedd, script=script)
        output = await asyncio.to_thread(lambda: answer.out)
        if not (clock := _CLOCK.search(output)):
            raise Outage(f"condor_q's answer is garbled: {output[:200]!r}")
        return Answer(float(clock[1]), await asyncio.to_thread(parse_ads, output, attributes))

    async def history(
        self, schedd: str | None, constraint: str, attributes: Sequence[str], *, limit: int, since: str | None
    ) -> Sequence[Ad]:
        argv = ["condor_history", *self._address(schedd), "-constraint", constraint, "-limit", str(limit)]
        argv += (
            ["-since", since, "-scanlimit", str(_BOUNDED_SCAN)] if since else ["-scanlimit", str(_BLIND_SCAN + limit)]
        )
        answer = await self._run([*argv, *format_arguments(attributes)], schedd, timeout=2 * DEFAULT_TIMEOUT)
        if answer.returncode and not keeps_no_history(answer.out + answer.err):
            raise _failure("condor_history", answer)
        return await asyncio.to_thread(lambda: parse_ads(answer.out, attributes))

    async def act(self, schedd: str | None, action: Action, ids: Sequence[str], reason: str) -> str | None:
        argv = [_TOOLS[action], *self._address(schedd), "-long", *(["-reason", reason] if reason else []), *ids]
        answer = await self._run(argv, schedd)
        if not has_results(answer.out):
            raise _failure(argv[0], answer)
        return None if is_all_done(answer.out, ids) else answer.err

    async def edit(self, schedd: str | None, ids: Sequence[str], expressions: Mapping[str, str]) -> str | None:
        edits = [word for pair in expressions.items() for word in pair]
        answer = await self._run(["condor_qedit", *self._address(schedd), *ids, *edits], schedd)
        if answer.returncode and "Failed to set attribute" not in answer.out + answer.err:
            raise _failure("condor_qedit", answer)
        return f"{answer.out} {answer.err}".strip() if answer.returncode else None

    def _address(self, schedd: str | None) -> list[str]:
        if schedd == ANY_SCHEDD:
            return [*self._pool, "-global"]
        if self._is_unnamable(schedd):
            return []
        name = schedd or self._settings.schedd
        return [*self._pool, "-name", name] if name else []

    def _is_unnamable(self, schedd: str | None) -> bool:
        """The tools reject ``-name`` for a host with no domain. Such a schedd can only be the submit host's own."""
        return schedd is not None and not re.search(r"[.@*]", schedd)

    async def _checked(self, argv: Sequence[str], schedd: str | None = None, *, script: str | None = None) -> Completed:
        answer = await self._run(argv, schedd, script=script)
        if answer.returncode:
            raise _failure(argv[0], answer)
        return answer

    async def _run(
        self,
        argv: Sequence[str],
        schedd: str | None = None,
        *,
        script: str | None = None,
        cwd: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Completed:
        """:param script: shell text that runs ``argv`` as ``"$@"``"""
        env = dict.fromkeys(("_CONDOR_SCHEDD_HOST", "_CONDOR_SCHEDD_NAME") if self._is_unnamable(schedd) else (), "")
        tool = argv[0]
        if script:
            argv = [*BASH, script, tool, *argv]

        async def run(token: str | None) -> Completed:
            if token and not self._work_dir:
                self._work_dir = await expand_work_dir(self._transport, self._settings)
            prefix = [*BASH, _WITH_TOKEN, tool, self._work_dir] if token else []
            stdin = f"{token}\n".encode() if token else b""
            answer = await self._transport.run([*prefix, *argv], stdin=stdin, env=env, cwd=cwd, timeout=timeout)
            if answer.returncode and isinstance(failure := _failure(tool, answer), AccessDenied):
                raise failure
            return answer

        return await self._token.use(run)


def _failure(tool: str, answer: Completed) -> Outage:
    said = answer.err or _CLOCK.sub("", answer.out[-500:]).strip() or f"exit code {answer.returncode}"
    if answer.was_not_found:
        said += ". If the site keeps it off PATH, add it there with the connection's login_setup."
    return failed_call(tool, said, was_not_found=answer.was_not_found)


def format_arguments(attributes: Sequence[str]) -> list[str]:
    """Make ``condor_q`` and ``condor_history`` print what ``parse_ads`` reads."""
    formats = [f"%V{_SEPARATOR}"] * (len(attributes) - 1) + [f"%V{_END}\\n"]
    formats[0] = _START + formats[0]
    return [word for each in zip(formats, attributes, strict=True) for word in ("-format", *each)]


def parse_ads(output: str, attributes: Sequence[str]) -> list[Ad]:
    """Whatever a site's wrapper prints between the ads is skipped."""
    if output.count(_SEPARATOR) != output.count(_START) * (len(attributes) - 1) or output.count(_END) > output.count(
        _START
    ):
        raise Outage(f"HTCondor's answer is cut off or garbled: {output[-200:]!r}")
    if _START not in output and _OTHER_LIST.search(output):
        raise OtherColumns(f"HTCondor's answer has other columns than were asked for: {output[-200:]!r}")
    ads: list[Ad] = []
    for record in _RECORD.finditer(output):  # one at a time: a split would copy it all, holding the GIL
        row, is_whole = record.groups()
        fields = row.split(_SEPARATOR)
        if not is_whole or len(fields) != len(attributes):
            raise Outage(f"HTCondor's answer is cut off or garbled: {row[:200]!r}")
        values = zip(attributes, map(_value, fields), strict=True)
        ads.append({name: value for name, value in values if value is not None})
        if "ClusterId" in attributes and not isinstance(ads[-1].get("ClusterId"), int):
            raise Outage(f"HTCondor's answer has a job with no id: {row[:200]!r}")
    return ads


@functools.lru_cache(maxsize=256)  # most fields repeat from job to job
def _value(field: str) -> Any:
    if field.startswith('"'):
        return field[1:-1].replace('\\"', '"')
    if field in _CONSTANTS:
        return _CONSTANTS[field]
    try:
        return int(field) if field.lstrip("-").isdigit() else float(field)
    except ValueError:
        return None  # an error, or a list


def parse_submitted(output: str) -> list[tuple[int, range]]:
    """Clusters with the indexes of their jobs. A wrapper may drop ``-terse``, and may print lines of its own."""
    terse = [(int(cluster), range(int(first), int(last) + 1)) for cluster, first, last in _RANGE.findall(output)]
    return terse or [(int(cluster), range(int(count))) for count, cluster in _SENTENCE.findall(output)]


def is_all_done(output: str, ids: Sequence[str]) -> bool:
    """Whether the answer of ``condor_rm -long`` and its like reports success for each id."""
    results = dict(re.findall(r"^(?:job|cluster)_(\d+(?:_\d+)?) = (\d+)$", output, re.MULTILINE))
    return all(results.get(each.replace(".", "_")) == _DONE for each in ids)


def has_results(output: str) -> bool:
    return re.search(r"^ActionResult = ", output, re.MULTILINE) is not None
