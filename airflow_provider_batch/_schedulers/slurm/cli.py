"""Slurm through sbatch, squeue, sacct, scancel and scontrol on the submit host."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from airflow_provider_batch._model.errors import AccessDenied, MissingCommand, Outage, QueueFull
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._schedulers.slurm import cli_output, directives, rest_output
from airflow_provider_batch._schedulers.slurm.cli_output import Table
from airflow_provider_batch._schedulers.slurm.client import (
    BRIEF_TIMEOUT,
    Action,
    Client,
    Complaints,
    Listing,
    Receipt,
    SiteConfig,
    timeout_for,
)
from airflow_provider_batch._schedulers.slurm.directives import as_flag
from airflow_provider_batch._schedulers.slurm.notation import base_id, parse_memory, split_hosts, unfold
from airflow_provider_batch._schedulers.slurm.states import Record
from airflow_provider_batch._schedulers.token import Token
from airflow_provider_batch._transport.base import BASH, DEFAULT_TIMEOUT, Transport
from airflow_provider_batch._transport.process import Completed

_LONGEST_LIST = 100_000  # bytes of job ids in one argument; Linux takes 128 KiB

_UPDATE_FIELDS = {
    "cpus-per-task": "CPUsPerTask",
    "mem": "MinMemoryNode",
    "mem-per-cpu": "MinMemoryCPU",
    "tmp": "MinTmpDiskNode",
    "time": "TimeLimit",
    "nodes": "NumNodes",
    "partition": "Partition",
    "account": "Account",
    "nice": "Nice",
    "nodelist": "ReqNodeList",
    "exclude": "ExcNodeList",
    "begin": "StartTime",
}
_VERBS = {Action.HOLD: ["uhold"], Action.RELEASE: ["release"], Action.REQUEUE_HELD: ["requeuehold", "Incomplete"]}

# Variables can hide jobs, make sbatch wait, or carry another job's allocation into ours. What stays finds the site,
# says who we are, or is a default that sites tell their users to export. The first line printed is the clock.
_PRELUDE = r"""
for name in ${!SLURM_@} ${!SBATCH_@} ${!SQUEUE_@} ${!SACCT_@} ${!SCANCEL_@} ${!SCONTROL_@} ${!SRUN_@}; do
    case $name in
    SLURM_CONF | SLURM_CONF_SERVER | SLURM_JWT | SLURM_SACK_SOCKET | SBATCH_ACCOUNT | SBATCH_PARTITION | SBATCH_QOS) ;;
    *) unset "$name" ;;
    esac
done
echo "${EPOCHSECONDS:-$(date +%s)}"
"""
_RUN = _PRELUDE + 'SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0 exec "$@"'
_RUN_PER_JOB = _PRELUDE + 'code=0; while read -r job; do "$@" "JobId=$job" </dev/null || code=$?; done; exit $code'
# The job's cwd may exist only on the nodes; the wrapper fails the job if it is missing there too.
# When the queue is full, sbatch says so and retries for two minutes. We stop it at the first complaint.
# The signal goes to timeout's process group: just after its fork, timeout would exit without passing it on.
_SUBMIT = (
    _PRELUDE
    + rf"""
cd -- "$1" 2>/dev/null || cd -- "$2"
shift 2
exec 3>&1
{{ echo $BASHPID >&2; exec timeout {DEFAULT_TIMEOUT:g} "$@"; }} 2>&1 >&3 | {{
    read -r pid
    while IFS= read -r line || [ -n "$line" ]; do
        case $line in
        *"accept job, sleeping and retrying"* | *"queue full, sleeping and retrying"*) kill -- "-$pid" ;;
        esac
        printf '%s\n' "$line" >&2
    done
}}
exit "${{PIPESTATUS[0]}}"
"""
)


class CliClient(Client):
    def __init__(self, settings: Settings, transport: Transport) -> None:
        super().__init__(settings, transport)
        self._shell = Shell(transport, self.token, settings.conn_id)
        self._accounting_fields: Sequence[str] = cli_output.ACCOUNTING_FIELDS
        self._has_sacct = False

    async def version(self) -> str:
        found = re.search(r"^SLURM_VERSION\s*= (\S+)", await self._config_text(), re.MULTILINE)
        return f"Slurm {found[1] if found else 'of unknown version'}"

    async def config(self) -> SiteConfig:
        return cli_output.site_config(await self._config_text())

    async def can_avoid_nodes(self, rendered: Rendered) -> bool:
        # Slurm does not look for nodes for a held job.
        unheld = rendered.text.replace(directives.write("hold", None) + "\n", "")
        return (await self._sbatch(replace(rendered, text=unheld), "--test-only"))[1].returncode == 0

    async def submit_held(self, rendered: Rendered) -> Receipt:
        now, answer = await self._sbatch(rendered, "--parsable", "--hold")
        job = cli_output.submitted_job(answer.out)
        if job and answer.returncode == 0:
            return Receipt(*job, submitted_at=now)
        said = f"{answer.err}\n{answer.out}".strip()[-2000:] or f"exit code {answer.returncode}"
        if job or answer.returncode == 0:
            raise Outage(f"sbatch did not name exactly one job: {said}")
        error = cli_output.refusal(said)
        if isinstance(error, QueueFull) and "sleeping and retrying" in said:
            key = rendered.submission.key
            if any(key in record.comment for record in await self.own_jobs(None, key)):
                raise Outage(f"sbatch was stopped just as its retry went through: {said}")
        raise error

    async def own_jobs(self, cluster: str | None, key_prefix: str) -> Sequence[Record]:
        return (await self._squeue(cluster, ["--me"], None)).records

    async def queue(self, cluster: str | None, wanted: Collection[str], foreign: Collection[str]) -> Listing:
        listing = await self._squeue(cluster, ["--me", "--states=all"], wanted)
        records = list(listing.records)
        if foreign:  # asked for apart, because two ids or more make the controller send every user's jobs
            seen = {job_id for record in records for job_id in (base_id(record.job_id), record.raw_id)}
            for ids in _lists(sorted(set(foreign) - seen)):
                records += (await self._squeue(cluster, [f"--jobs={ids}", "--states=all"], None)).records
        return Listing(listing.now, records)

    async def accounting(self, cluster: str | None, job_ids: Collection[str], *, brief: bool) -> Sequence[Record]:
        records = []
        for ids in _lists(job_ids):
            records += await self._sacct(cluster, ids, BRIEF_TIMEOUT if brief else DEFAULT_TIMEOUT)
        return records if brief else await self._with_whole_exit_codes(cluster, records)

    async def act(self, cluster: str | None, action: Action, targets: Sequence[str]) -> Complaints:
        found: Complaints = {}
        for ids in _lists(targets):
            if action is Action.CANCEL:
                found |= await self._control(["scancel", *_on(cluster), *split_hosts(ids)], split_hosts(ids))
            else:
                found |= await self._control(["scontrol", *_on(cluster), *_VERBS[action], ids], split_hosts(ids))
        return found

    async def update(
        self, cluster: str | None, targets: Sequence[str], options: Mapping[str, str | None]
    ) -> Complaints:
        sizes = {name: parse_memory(options[name] or "") for name in options.keys() & {"mem", "mem-per-cpu", "tmp"}}
        fields = [f"{_UPDATE_FIELDS[name]}={value}" for name, value in {**options, **sizes}.items()]
        argv = ["scontrol", *_on(cluster), "update"]
        if options.keys() & {"nodelist", "nodes"}:  # for these, scontrol takes no list of jobs
            jobs = [job for target in targets for job in unfold(target)]
            answer = await self._shell.run_per_job([*argv, *fields], jobs, timeout=timeout_for(jobs))
            return _complaints(argv[0], answer, jobs)
        found: Complaints = {}
        for ids in _lists(targets):
            found |= await self._control([*argv, f"JobId={ids}", *fields], split_hosts(ids))
        return found

    async def _config_text(self) -> str:
        return _checked("scontrol", (await self._shell.run(["scontrol", "show", "config"]))[1]).out

    async def _sbatch(self, rendered: Rendered, *flags: str) -> tuple[float, Completed]:
        stub = directives.parse(rendered.text)
        # Flags beat SBATCH_* variables and #PBS lines, which beat #SBATCH. Accounting keeps them, and so the key.
        repeated = stub.options.keys() - {"export"} if stub.foreign else {"comment", "account", "partition", "qos"}
        argv = ["sbatch", *flags, *(as_flag(name, value) for name, value in stub.options.items() if name in repeated)]
        submission = rendered.submission
        return await self._shell.submit(argv, rendered.text, cwd=submission.cwd, fallback=submission.directory)

    async def _squeue(self, cluster: str | None, selection: list[str], wanted: Collection[str] | None) -> Listing:
        table = Table(cli_output.QUEUE_FIELDS)
        columns = ",".join(f"{name}:{table.separator}" for name in table.fields)
        argv = ["squeue", *_on(cluster), "--noheader", "--all", "--array", *selection, f"--Format={columns}"]
        now, answer = await self._shell.run(argv)
        if answer.returncode and selection[0].startswith("--jobs") and "Invalid job id specified" in answer.err:
            return Listing(now, [])
        _checked("squeue", answer)

        def is_wanted(job_id: str) -> bool:
            return wanted is None or job_id in wanted or base_id(job_id) in wanted or "[" in job_id

        return Listing(now, await asyncio.to_thread(lambda: cli_output.queue_records(table, answer.out, is_wanted)))

    async def _sacct(self, cluster: str | None, ids: str, timeout: float) -> list[Record]:
        table = Table(self._accounting_fields)
        argv = ["sacct", *_on(cluster), "--noheader", "--parsable", "--noconvert", "--duplicates", f"--jobs={ids}"]
        argv += [f"--delimiter={table.separator}", f"--format={','.join(table.fields)}"]
        try:
            answer = (await self._shell.run(argv, timeout=timeout))[1]
        except MissingSlurmCommand:
            if self._has_sacct:
                raise
            return []  # a site without accounting need not install it
        self._has_sacct = True
        if "accounting storage is disabled" in answer.err:
            return []
        unknown = re.search(r'Invalid field requested: "(Restarts|StdOut|StdErr|SubmitLine)"', answer.err)
        if unknown and unknown[1] in table.fields:
            self._accounting_fields = tuple(name for name in table.fields if name != unknown[1])
            return await self._sacct(cluster, ids, timeout)
        _checked("sacct", answer)
        return await asyncio.to_thread(lambda: cli_output.accounting_records(table, answer.out))

    async def _with_whole_exit_codes(self, cluster: str | None, records: list[Record]) -> list[Record]:
        """sacct's table prints exit code 137 as 9, at least up to 24.11. Its JSON has the whole number."""
        codes: dict[tuple[str, float | None], int] = {}
        for ids in _lists({record.raw_id for record in records if record.may_lack_top_bit}):
            answer = (await self._shell.run(["sacct", *_on(cluster), "--json", "--duplicates", f"--jobs={ids}"]))[1]
            if error := cli_output.outage("sacct", answer.err):
                raise error
            codes |= await asyncio.to_thread(rest_output.exit_codes, answer.out)
        return await asyncio.to_thread(
            lambda: [each.with_exit_code(codes.get((each.raw_id, each.submitted))) for each in records]
        )

    async def _control(self, argv: Sequence[str], targets: Sequence[str]) -> Complaints:
        return _complaints(argv[0], (await self._shell.run(argv, timeout=timeout_for(targets)))[1], targets)


def _complaints(program: str, answer: Completed, targets: Sequence[str]) -> Complaints:
    if answer.returncode and (error := cli_output.outage(program, answer.err[-1000:])):
        raise error
    found = cli_output.complaints(f"{answer.err}\n{answer.out}")
    if answer.returncode and not found:
        return {base_id(target): answer.err or f"exit code {answer.returncode}" for target in targets}
    return found


def _checked(program: str, answer: Completed) -> Completed:
    # sacct can lose its database half-way, say so, and exit 0.
    if error := cli_output.outage(program, answer.err[-1000:]):
        raise error
    if answer.returncode:
        raise Outage(f"{program} failed with exit code {answer.returncode}: {answer.err[-1000:]}")
    return answer


def _on(cluster: str | None) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _lists(ids: Collection[str]) -> Iterator[str]:
    """Comma-separated lists that each fit in one argument."""
    batch: list[str] = []
    length = 0
    for job_id in ids:
        if batch and length + len(job_id) > _LONGEST_LIST:
            yield ",".join(batch)
            batch, length = [], 0
        batch.append(job_id)
        length += len(job_id) + 1
    if batch:
        yield ",".join(batch)


class MissingSlurmCommand(MissingCommand):
    """The submit host was reached, and it is the Slurm command itself that it lacks."""


class Shell:
    """
    Runs Slurm's commands with our token, and without the variables that would steer them.

    A number beside an answer is the submit host's clock just before the command.
    """

    def __init__(self, transport: Transport, token: Token, conn_id: str) -> None:
        self._transport = transport
        self._token = token
        self._conn_id = conn_id

    async def run(self, argv: Sequence[str], *, timeout: float = DEFAULT_TIMEOUT) -> tuple[float, Completed]:
        return await self._run([_RUN], argv, b"", timeout)

    async def run_per_job(self, argv: Sequence[str], jobs: Sequence[str], *, timeout: float) -> Completed:
        """Run it once for each job, with ``JobId=…`` added."""
        return (await self._run([_RUN_PER_JOB], argv, "\n".join([*jobs, ""]).encode(), timeout))[1]

    async def submit(self, argv: Sequence[str], stub: str, *, cwd: str, fallback: str) -> tuple[float, Completed]:
        """Run sbatch in ``cwd``, or in ``fallback`` if the submit host has no such directory."""
        return await self._run([_SUBMIT, cwd, fallback], argv, to_bytes(stub), DEFAULT_TIMEOUT)

    async def _run(
        self, script: Sequence[str], argv: Sequence[str], stdin: bytes, timeout: float
    ) -> tuple[float, Completed]:
        """``script`` is bash code, followed by the arguments that it takes before ``argv``."""
        command = [*BASH, script[0], argv[0], *script[1:], *argv]

        async def call(token: str | None) -> Completed:
            env = {"SLURM_JWT": token} if token else {}
            try:
                answer = await self._transport.run(command, stdin=stdin, env=env, timeout=timeout)
            except Outage as error:
                raise type(error)(re.sub(r"\bbash(?= on | had )", argv[0], str(error))) from error
            if answer.returncode and isinstance(denied := cli_output.outage(argv[0], answer.err[-1000:]), AccessDenied):
                raise denied
            return answer

        answer = await self._token.use(call)
        if answer.was_not_found:
            raise MissingSlurmCommand(
                f"{argv[0]} was not found on {self._transport.host}. If Slurm comes from a module, "
                f"load it in the login_setup of connection {self._conn_id!r}. ({answer.err[-200:]})"
            )
        clock = re.search(rb"^(\d+)\n", answer.stdout, re.MULTILINE)
        if not clock:
            raise Outage(f"Could not run {argv[0]} on {self._transport.host}: {answer.err[-500:]}")
        return float(clock[1]), replace(answer, stdout=answer.stdout[clock.end() :])
