"""Reading what Slurm's commands print, their errors too. Pure."""

from __future__ import annotations

import math
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache

from airflow_provider_batch._model.errors import AccessDenied, BatchError, Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._schedulers.checks import OtherColumns
from airflow_provider_batch._schedulers.slurm.client import Complaints, SiteConfig
from airflow_provider_batch._schedulers.slurm.nodes import Node
from airflow_provider_batch._schedulers.slurm.notation import NO_VALUE, parse_bytes, parse_tres, split_hosts, unfold
from airflow_provider_batch._schedulers.slurm.states import Record, Step

QUEUE_FIELDS = (
    *("JobArrayID", "JobID", "Cluster", "State", "Reason", "exit_code", "DerivedEC", "RestartCnt", "SubmitTime"),
    *("StartTime", "EndTime", "TimeUsed", "NodeList", "BatchHost", "tres-alloc", "cpus-per-task", "MinTmpDisk"),
    *("TimeLimit", "Partition", "Account", "Nice", "ReqNodes", "ExcNodes", "UserName", "Name", "WorkDir", "StdOut"),
    *("StdErr", "Comment", "PriorityLong", "Command", "tres-per-job", "tres-per-node"),
)
NODE_FIELDS = ("CPUs", "Memory", "Disk", "NodeList", "PartitionName", "StateLong", "Features", "Gres")
ACCOUNTING_FIELDS = (
    *("JobID", "JobIDRaw", "State", "ExitCode", "DerivedExitCode", "Restarts", "Submit", "Start", "End", "ElapsedRaw"),
    *("TotalCPU", "MaxRSS", "NodeList", "ReqTRES", "Timelimit", "Partition", "Account", "User", "JobName", "WorkDir"),
    *("StdOut", "StdErr", "Comment", "SubmitLine", "FailedNode", "TRESUsageInTot", "NNodes"),
)
_BLANK = frozenset({"(null)", "N/A", "n/a", "None assigned", "Unknown"})
_CHARACTERS_PER_SPLIT = 100_000  # splitting all at once would take much memory, and keep the GIL
_ID = r"\d+(?:[_+][\d,:%\[\].-]*)?(?:\.[\w.+-]*)?"
_JOB_ID = re.compile(_ID, re.ASCII)
# Outside the rows, this is no banner: a list in a site's own form, or the start of a row.
_OTHER_LIST = re.compile(
    rf"^\s*(?:JOB_?ID\b|\"jobs\":|{_ID}[ \t|,](?:.*[ \t|,])?(?:PD|R|CG|PENDING|RUNNING|COMPLET|FAILED|CANCELLED))"
    rf"|^{_ID}(?:~\S*)?\Z",
    re.MULTILINE,
)

_REJECTED = re.compile(
    r"authentication (error|failure)|Invalid authentication credential|Munge (en|de)code failed", re.IGNORECASE
)
_NOT_REACHED = re.compile(r"Unable to contact slurm controller \(connect failure\)|Controller is in standby mode", re.I)
_NO_ANSWER = re.compile(
    r"Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted|Unexpected message received"
    r"|Connection (refused|reset|timed out)|Communication \w+ failure|Message (send|receive) failure"
    r"|Transport endpoint|Insane message length|Unexpected missing socket|standby mode|Problem talking to the database"
    r"|Could not establish a configuration source|Unable to (process|establish) (configuration|control)"
    r"|Rate limit exceeded, please retry|Header lengths are longer|quiesce timeout|Connection rejected by handler"
    r"|Unable to process (incoming|outgoing)|delayed socket error|Process is shutting down|(Read|Write) would block",
    re.IGNORECASE,
)
_FULL = re.compile(
    r"(Max|Grp)Submit\w*Limit|MaxSubmitJob|job queue full|temporarily unable to accept job"
    r"|Resource temporarily unavailable|Unable to create job record",
    re.IGNORECASE,
)
_TRANSIENT = re.compile(
    r"Required partition not available|Required node not available|nodes are busy|try again|temporarily"
    r"|I/O error writing script|RPC rate limit|can't be reached now|submissions? (are |is )?disabled",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"Batch job submission failed|allocation failure|sbatch: (error|fatal|\w+ option|option)")


@dataclass(frozen=True)
class Table:
    """
    Rows in which every field ends with ``separator``.

    Slurm escapes nothing, and a comment may hold any text, newlines too. So the separator is one that nobody can know.
    """

    fields: Sequence[str]
    separator: str = field(default_factory=lambda: f"~{secrets.token_hex(4)}~")

    def rows(self, text: str, is_wanted: Callable[[str], bool] = bool) -> Iterator[dict[str, str]]:
        """The rows whose first field, a job's id or another number, is wanted."""
        width = len(self.fields)
        rest = text[text.rfind(self.separator) + len(self.separator) :] if self.separator in text else text
        if text.count(self.separator) % width or _OTHER_LIST.search(rest):
            error = Outage if self.separator in text else OtherColumns
            raise error(f"Slurm's list was cut short, or has other columns than were asked for: {text[-200:]!r}")
        shared = dict.fromkeys(_BLANK, "")  # the elements of an array repeat most values, so each is kept once
        for row in map(list, zip(*[self._values(text)] * width, strict=True)):
            # Before the id stand the last row's newline, and any banner.
            row[0] = row[0].rpartition("\n")[2].strip()
            if not _JOB_ID.fullmatch(row[0]):
                raise Outage(f"Slurm's list is garbled: a row starts with {row[0][-200:]!r}")
            if is_wanted(row[0]):
                yield dict(zip(self.fields, map(shared.setdefault, row, row), strict=True))

    def _values(self, text: str) -> Iterator[str]:
        start, last = 0, text.rfind(self.separator)
        while start <= last:
            end = text.find(self.separator, min(last, start + _CHARACTERS_PER_SPLIT))
            yield from text[start:end].split(self.separator)
            start = end + len(self.separator)


def queue_records(table: Table, text: str, is_wanted: Callable[[str], bool] = bool) -> list[Record]:
    return [
        Record(
            job_id=row["JobArrayID"],
            raw_id=row["JobID"],
            cluster=row["Cluster"],
            state=row["State"],
            reason=row["Reason"],
            exit_code=_exit(row["exit_code"])[0],
            signal=_exit(row["exit_code"])[1],
            derived_exit=_unless_clean(row["DerivedEC"]),
            restarts=_integer(row["RestartCnt"]) or 0,
            submitted=_integer(row["SubmitTime"]),
            started=_integer(row["StartTime"]),
            ended=_integer(row["EndTime"]),
            elapsed=_seconds(row["TimeUsed"]),
            nodes=row["NodeList"],
            batch_host=row["BatchHost"],
            requested=_requested(
                *(row[name] for name in ("tres-alloc", "TimeLimit", "Partition", "Account", "cpus-per-task")),
                *(row[name] for name in ("MinTmpDisk", "Nice", "ReqNodes", "ExcNodes")),
                *(row.get(name, "") for name in ("tres-per-job", "tres-per-node")),
            ),
            name=row["Name"],
            user=row["UserName"],
            comment=row["Comment"],
            cwd=row["WorkDir"],
            stdout=row["StdOut"],
            stderr=row["StdErr"],
            priority=_integer(row.get("PriorityLong", "")),
            cpus=parse_tres(row["tres-alloc"]).cpus,
            command=row.get("Command", ""),
        )
        for row in table.rows(text, is_wanted)
    ]


def nodes(table: Table, text: str) -> list[Node]:
    """sinfo gives a row for each node in each of its partitions."""
    found = []
    for row in table.rows(text):
        cpus, memory, disk = (_integer(row[name]) or 0 for name in ("CPUs", "Memory", "Disk"))
        state, partitions, features = row["StateLong"].upper(), [row["PartitionName"]], row["Features"].split(",")
        found.append(Node(row["NodeList"], state, partitions, features, cpus, memory, row["Gres"], disk))
    return found


def time_limits(table: Table, text: str) -> dict[str, timedelta]:
    seconds = {row["PartitionName"]: _seconds(row["Time"]) for row in table.rows(text)}
    return {name: timedelta(seconds=limit) for name, limit in seconds.items() if limit}


def accounting_records(table: Table, text: str) -> list[Record]:
    """Each job's row is followed by those of its steps. Older releases lack some of the fields."""
    records: list[Record] = []
    for found in table.rows(text):
        row = dict.fromkeys(ACCOUNTING_FIELDS, "") | found
        job_id, is_step, _ = row["JobID"].partition(".")
        if is_step:
            if records and records[-1].job_id == job_id:
                records[-1].steps.append(_step(row))
            continue
        records.append(
            Record(
                job_id=job_id,
                raw_id=row["JobIDRaw"],
                state=row["State"],
                exit_code=_exit(row["ExitCode"])[0],
                signal=_exit(row["ExitCode"])[1],
                derived_exit=_unless_clean(row["DerivedExitCode"]),
                restarts=_integer(row["Restarts"]) or 0,
                submitted=_integer(row["Submit"]),
                started=_integer(row["Start"]),
                ended=_integer(row["End"]),
                elapsed=_integer(row["ElapsedRaw"]),
                cpu_time=_seconds(row["TotalCPU"]),
                nodes=row["NodeList"],
                failed_node=row["FailedNode"],
                requested=_requested(row["ReqTRES"], row["Timelimit"], row["Partition"], row["Account"]),
                name=row["JobName"],
                user=row["User"],
                comment=row["Comment"],
                submit_line=row["SubmitLine"],
                cwd=row["WorkDir"],
                stdout=row["StdOut"],
                stderr=row["StdErr"],
            )
        )
    return records


def _step(row: dict[str, str]) -> Step:
    in_all = f",{row['TRESUsageInTot']}".partition(",mem=")[2].partition(",")[0]
    largest, total = (parse_bytes(text, unit="") for text in (row["MaxRSS"], in_all))
    return Step.of_tasks(row["State"], largest, total, _integer(row["NNodes"]))


def submitted_job(stdout: str) -> tuple[str, str | None] | None:
    """The id and cluster in sbatch's output, unless no line or more than one could be it."""
    line = r"^\s*(?:(\d+)(?:;([\w.-]+))?|Submitted batch job (\d+)(?: on cluster ([\w.-]+))?)\s*$"
    found = [(a or c, b or d or None) for a, b, c, d in re.findall(line, stdout, re.MULTILINE)]
    return max(found, key=lambda job: job[1] or "") if len({job_id for job_id, _ in found}) == 1 else None


def complaints(stderr: str) -> Complaints:
    """The jobs that scancel's or scontrol's errors name."""
    job = r"(?P<job>\d+(?:_[\d,:%\[\]-]*[\d\]])?)"
    forms = (rf"job id {job}: (?P<text>.+)", rf"^(?P<text>.+) for job {job}$", rf"^{job}: (?P<text>.+)")
    return {
        job_id: match["text"]
        for form in forms
        for match in re.finditer(form, stderr, re.MULTILINE)
        for job_id in unfold(match["job"])
    }


def site_config(text: str) -> SiteConfig:
    values = {name: int(value) for name, value in re.findall(r"^(\w+)\s*= (\d+)", text, re.MULTILINE)}
    if "MaxArraySize" not in values:
        raise Outage(f"scontrol show config did not name MaxArraySize: {text[:200]}")
    sizes = [values["MaxArraySize"], *map(int, re.findall(r"max_array_tasks=(\d+)", text))]
    hides_jobs = re.search(r"^PrivateData\s*=.*\bjobs\b", text, re.MULTILINE) is not None
    return SiteConfig(min(sizes), values.get("MinJobAge", 0), hides_jobs)


@lru_cache(maxsize=1024)
def _requested(
    tres: str,
    limit: str,
    partition: str,
    account: str,
    cpus: str = "",
    disk: str = "",
    nice: str = "",
    sites: str = "",
    excluded: str = "",
    per_job: str = "",
    per_node: str = "",
) -> Resources:
    seconds, niceness = _seconds(limit), _integer(nice)
    return Resources(
        cpus=_integer(cpus),
        disk=math.ceil((parse_bytes(disk, unit="M") or 0) / MIB) or None,
        walltime=timedelta(seconds=seconds) if seconds else None,
        partition=partition or None,
        account=account or None,
        priority=None if niceness is None else -niceness,
        sites=split_hosts(sites) or None,
        exclude_sites=split_hosts(excluded) or None,
    ).over(parse_tres(tres, per_job, per_node))


def _exit(text: str) -> tuple[int | None, int | None]:
    """The exit code and the signal, from ``3:0``. Before 23.02, squeue prints the status as ``wait`` returns it."""
    code, is_pair, signal = text.partition(":")
    if is_pair:
        return _integer(code), _integer(signal)
    if (status := _integer(text)) is None or status % 2**32 == NO_VALUE:
        return None, None
    return (0, status & 0x7F) if status & 0x7F else (status >> 8 & 0xFF, 0)


def _unless_clean(text: str) -> str:
    code, signal = _exit(text)
    return f"{code}:{signal}" if code or signal else ""


def _integer(text: str) -> int | None:
    return int(text) if text.removeprefix("-").isdecimal() else None


@lru_cache(maxsize=1024)
def _seconds(text: str) -> float | None:
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)", text)
    return match and sum(float(n or 0) * unit for n, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))


def outage(program: str, said: str) -> Outage | None:
    """The error to raise if the message says that Slurm could not be asked, or would not listen to us."""
    if _REJECTED.search(said):
        return AccessDenied(f"Slurm rejected the credential of {program}: {said}")
    return Outage(f"{program} got no answer from Slurm: {said}") if _NO_ANSWER.search(said) else None


def refusal(said: str) -> BatchError:
    """The meaning of a failed sbatch. Only a recognised refusal proves that there is no job."""
    if _NOT_REACHED.search(said):
        return SubmitRefused(said, permanent=False)
    if error := outage("sbatch", said):
        return error
    if _FULL.search(said):
        return QueueFull(said)
    if _TRANSIENT.search(said):
        return SubmitRefused(said, permanent=False)
    return SubmitRefused(said) if _REFUSED.search(said) else Outage(f"sbatch failed without saying why: {said}")
