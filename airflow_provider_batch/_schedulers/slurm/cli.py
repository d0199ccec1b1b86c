"""Slurm through sbatch, squeue, sacct, scancel and scontrol on the submit host."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import AccessDenied, MissingCommand, Outage, QueueFull
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._schedulers.checks import QueryCheck, check_release, pass_on_warnings
from airflow_provider_batch._schedulers.slurm import cli_output, directives, identity, rest_output
from airflow_provider_batch._schedulers.slurm.cli_output import Table
from airflow_provider_batch._schedulers.slurm.client import (
    BRIEF_TIMEOUT,
    OLDEST_RELEASE,
    UNEDITABLE,
    Action,
    Client,
    Complaints,
    Listing,
    Receipt,
    SiteConfig,
    timeout_for,
)
from airflow_provider_batch._schedulers.slurm.directives import as_flag
from airflow_provider_batch._schedulers.slurm.nodes import Node
from airflow_provider_batch._schedulers.slurm.notation import base_id, parse_memory, split_hosts, unfold
from airflow_provider_batch._schedulers.slurm.render import script_to_link
from airflow_provider_batch._schedulers.slurm.settings import SlurmSettings
from airflow_provider_batch._schedulers.slurm.states import REVOKED, Record
from airflow_provider_batch._schedulers.token import Token
from airflow_provider_batch._transport.base import BASH, DEFAULT_TIMEOUT, Transport
from airflow_provider_batch._transport.process import Completed

_LONGEST_LIST = 100_000  # bytes of job ids in one argument; Linux takes 128 KiB

_BEFORE_24_11 = r"^SLURM_VERSION\s*= (2[0-3]\.|24\.05)"
_ALL_MINE = ["--me", "--states=all"]

_UPDATE_FIELDS = {
    "cpus-per-task": "CPUsPerTask",
    "mem": "MinMemoryNode",
    "mem-per-cpu": "MinMemoryCPU",
    "tmp": "MinTmpDiskNode",
    "time": "TimeLimit",
    "nodes": "NumNodes",
    "ntasks": "NumTasks",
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
for name in ${!SLURM_@} ${!SBATCH_@} ${!SQUEUE_@} ${!SACCT_@} ${!SCANCEL_@} ${!SCONTROL_@} ${!SRUN_@} ${!SINFO_@}; do
    case $name in
    SLURM_CONF | SLURM_CONF_SERVER | SLURM_JWT | SLURM_SACK_SOCKET | SBATCH_ACCOUNT | SBATCH_PARTITION | SBATCH_QOS) ;;
    *)
        [[ $0 != sbatch || $name != SBATCH_* ]] || echo "$name is ignored; use the connection's defaults" >&2
        unset "$name" ;;
    esac
done
echo "${EPOCHSECONDS:-$(date +%s)}"
"""
_RUN = _PRELUDE + 'SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0 exec "$@"'
_RUN_PER_JOB = _PRELUDE + 'code=0; while read -r job; do "$@" "JobId=$job" </dev/null || code=$?; done; exit $code'
# The job's cwd may exist only on the nodes; the wrapper fails the job if it is missing there too.
# Slurm shows the stub's path as Command. For a script that looks there, the stub is submitted under the script's name
# from a folder that then becomes a link to the script's own.
# When the queue is full, sbatch says so and retries for two minutes. We stop it at the first complaint.
# The signal goes to timeout's process group: just after its fork, timeout would exit without passing it on.
_SUBMIT = (
    _PRELUDE
    + rf"""
cd -- "$1" 2>/dev/null || cd -- "$2"
stub=$3 script=$4
shift 4
if [ -n "$script" ]; then
    link=$(mktemp -d "$stub.XXXXXX") && cp -- "$stub" "$link/${{script##*/}}" || exit
    stub=$link/${{script##*/}}
    trap 'rm -- "$stub" && rmdir -- "$link" && ln -s -- "${{script%/*}}/" "$link"' EXIT
fi
exec 3>&1
{{ echo $BASHPID >&2; exec timeout -s KILL {DEFAULT_TIMEOUT:g} "$@" ${{stub:+"$stub"}}; }} 2>&1 >&3 | {{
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
    def __init__(self, settings: SlurmSettings, transport: Transport) -> None:
        super().__init__(settings, transport)
        self._shell = Shell(transport, self.token, settings.conn_id)
        self._accounting_fields: Sequence[str] = cli_output.ACCOUNTING_FIELDS
        self._has_sacct = False
        self._query_check = QueryCheck(self._is_own_squeue, lambda: self._squeue(None, _ALL_MINE, ()))

    async def version(self) -> str:
        found = re.search(r"^SLURM_VERSION\s*= (\S+)", await self._config_text(None), re.MULTILINE)
        version = found[1] if found else "of unknown version"
        check_release("Slurm", version, OLDEST_RELEASE)
        for argv in (["sbatch", "--parsable", "--hold"], ["scancel"]):  # these cannot be tried without a job
            answer = (await self._shell.run([*argv, "--version"]))[1]
            if "--version" not in answer.err:  # a site's wrapper need not know that one
                _checked(argv[0], answer)
        return f"Slurm {version}"

    async def config(self, cluster: str | None) -> SiteConfig:
        return cli_output.site_config(await self._config_text(cluster))

    async def nodes(self, cluster: str | None) -> Sequence[Node]:
        table = Table(cli_output.NODE_FIELDS)
        argv = ["sinfo", *_on(cluster), "--noheader", "--all", "--Node", "--noconvert", _format(table)]
        answer = _checked("sinfo", (await self._shell.run(argv))[1])
        return await asyncio.to_thread(lambda: cli_output.nodes(table, answer.out))

    async def time_limits(self, cluster: str | None) -> Mapping[str, timedelta]:
        table = Table(("Nodes", "PartitionName", "Time"))  # a row starts with a number
        argv = ["sinfo", *_on(cluster), "--noheader", "--all", _format(table)]
        return cli_output.time_limits(table, _checked("sinfo", (await self._shell.run(argv))[1]).out)

    def prepare(self, rendered: Rendered) -> Rendered:
        return replace(rendered, files={**rendered.files, _stub_of(rendered): to_bytes(rendered.text)})

    async def can_avoid_nodes(self, rendered: Rendered) -> bool:
        # Slurm does not look for nodes for a held job.
        unheld = rendered.text.replace(directives.write("hold", None) + "\n", "")
        submission, argv = rendered.submission, _sbatch(unheld, "--test-only")
        answer = await self._shell.submit(argv, unheld, cwd=submission.cwd, fallback=submission.directory)
        return answer[1].returncode == 0

    async def submit_held(self, rendered: Rendered) -> Receipt:
        await self._query_check.before_submit()
        submission = rendered.submission
        now, answer = await self._shell.submit(
            _sbatch(rendered.text, "--parsable", "--hold"),
            "",
            cwd=submission.cwd,
            fallback=submission.directory,
            path=f"{submission.directory}/{_stub_of(rendered)}",
            leading_to=script_to_link(submission),
        )
        job = cli_output.submitted_job(answer.out)
        if job and answer.returncode == 0:
            pass_on_warnings(submission, answer.err)
            return Receipt(*job, submitted_at=now)
        said = f"{answer.err}\n{answer.out}".strip()[-2000:] or f"exit code {answer.returncode}"
        if job or answer.returncode == 0:
            raise Outage(f"sbatch did not name exactly one job: {said}")
        error = cli_output.refusal(said)
        was_stopped = isinstance(error, QueueFull) and "sleeping and retrying" in said
        if was_stopped and submission.key in map(identity.key_of, await self.own_jobs(None, submission.key)):
            raise Outage(f"sbatch was stopped just as its retry went through: {said}")
        raise error

    async def own_jobs(self, cluster: str | None, key_prefix: str) -> Sequence[Record]:
        return (await self._squeue(cluster, ["--me"], None)).records

    async def queue(self, cluster: str | None, wanted: Collection[str], foreign: Collection[str]) -> Listing:
        listing = await self._squeue(cluster, _ALL_MINE, wanted)
        records = list(listing.records)

        async def ask_also(selection: list[str], only: Collection[str] | None) -> None:
            records.extend((await self._squeue(cluster, selection, only)).records)

        # Asked for apart, because two ids or more make the controller send every user's jobs.
        for ids in _lists(_unseen(foreign, records)):
            await ask_also([f"--jobs={ids}", "--states=all"], None)
        # Before 22.05, --states=all leaves out some live jobs, such as those that were requeued and held.
        if missing := _unseen(wanted, records):
            await ask_also(["--me"], set(missing))
            for ids in _lists(_unseen(foreign, records)):
                await ask_also([f"--jobs={ids}"], None)
        for ids in _lists({record.raw_id for record in records if record.state_name == REVOKED}):
            await ask_also([f"--jobs={ids}", "--states=all", "--sibling"], None)
        return Listing(listing.now, records)

    async def accounting(self, cluster: str | None, job_ids: Collection[str], *, brief: bool) -> Sequence[Record]:
        records, timeout = [], BRIEF_TIMEOUT if brief else DEFAULT_TIMEOUT
        for ids in _lists(job_ids):
            records += await self._sacct(_on(cluster), ids, timeout)
        for ids in _lists({record.raw_id for record in records if record.state_name == REVOKED}):
            records += await self._sacct(["--federation"], ids, timeout)
        return records if brief else await self._with_whole_exit_codes(cluster, records)

    async def act(self, cluster: str | None, action: Action, targets: Sequence[str]) -> Complaints:
        found: Complaints = {}
        for ids in _lists(targets):
            if action is Action.CANCEL:
                found |= await self._control(["scancel", *_on(cluster), *split_hosts(ids)], split_hosts(ids))
            else:
                found |= await self._control(["scontrol", *_on(cluster), *_VERBS[action], ids], split_hosts(ids))
        return found

    async def uneditable(self, cluster: str | None, resources: set[str]) -> set[str]:
        # 22.05 takes the change, but srun starts as many tasks as before. 24.11 is the first known to do better.
        is_old = "ntasks" in resources and re.search(_BEFORE_24_11, await self._config_text(cluster), re.MULTILINE)
        return resources & (UNEDITABLE | {"ntasks"} if is_old else UNEDITABLE)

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

    async def _config_text(self, cluster: str | None) -> str:
        return _checked("scontrol", (await self._shell.run(["scontrol", *_on(cluster), "show", "config"]))[1]).out

    async def _is_own_squeue(self) -> bool:
        answer = (await self._shell.run([*_squeue(None, _ALL_MINE, Table(cli_output.QUEUE_FIELDS)), "--version"]))[1]
        return answer.returncode == 0 and re.search(r"^slurm\S* \d", answer.out, re.MULTILINE) is not None

    async def _squeue(self, cluster: str | None, selection: list[str], wanted: Collection[str] | None) -> Listing:
        table = Table(cli_output.QUEUE_FIELDS)
        now, answer = await self._shell.run(_squeue(cluster, selection, table))
        if answer.returncode and selection[0].startswith("--jobs") and "Invalid job id specified" in answer.err:
            return Listing(now, [])
        _checked("squeue", answer)

        def is_wanted(job_id: str) -> bool:
            return wanted is None or job_id in wanted or base_id(job_id) in wanted or "[" in job_id

        return Listing(now, await asyncio.to_thread(lambda: cli_output.queue_records(table, answer.out, is_wanted)))

    async def _sacct(self, where: list[str], ids: str, timeout: float) -> list[Record]:
        table = Table(self._accounting_fields)
        argv = ["sacct", *where, "--noheader", "--parsable", "--noconvert", "--duplicates", f"--jobs={ids}"]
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
        unknown = re.search(r'Invalid field requested: "(Restarts|FailedNode|StdOut|StdErr|SubmitLine)"', answer.err)
        if unknown and unknown[1] in table.fields:
            self._accounting_fields = tuple(name for name in table.fields if name != unknown[1])
            return await self._sacct(where, ids, timeout)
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


def _stub_of(rendered: Rendered) -> str:
    """Slurm keeps this path as the job's command, and accounting as part of its submit line."""
    return f"{job_directory.OURS}/{rendered.submission.key}"


def _sbatch(text: str, *flags: str) -> list[str]:
    stub = directives.parse(text)
    # Flags beat SBATCH_* variables and #PBS lines, which beat #SBATCH.
    repeated = stub.options.keys() - {"export"} if stub.foreign else {"account", "partition", "qos"}
    return ["sbatch", *flags, *(as_flag(name, value) for name, value in stub.options.items() if name in repeated)]


def _squeue(cluster: str | None, selection: list[str], table: Table) -> list[str]:
    return ["squeue", *_on(cluster), "--noheader", "--all", "--array", *selection, _format(table)]


def _format(table: Table) -> str:
    return "--Format=" + ",".join(f"{name}:{table.separator}" for name in table.fields)


def _unseen(job_ids: Collection[str], records: Sequence[Record]) -> list[str]:
    unseen = set(job_ids).difference(record.job_id for record in records)
    for record in records:
        if not unseen:  # mostly at once, and an array has thousands of records
            break
        unseen.difference_update((base_id(record.job_id), record.raw_id, *unfold(record.job_id)))
    return sorted(unseen)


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
        raise Outage(f"{program} failed with exit code {answer.returncode}: {(answer.err or answer.out)[-1000:]}")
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

    async def submit(
        self, argv: Sequence[str], stub: str, *, cwd: str, fallback: str, path: str = "", leading_to: str = ""
    ) -> tuple[float, Completed]:
        """
        Run sbatch in ``cwd``, or in ``fallback`` if the submit host has no such directory.

        :param path: submit this file, and not the text ``stub``
        :param leading_to: the script to which the submitted path is to lead afterwards
        """
        return await self._run([_SUBMIT, cwd, fallback, path, leading_to], argv, to_bytes(stub), DEFAULT_TIMEOUT)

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
