"""Which of Grid Engine's commands does what."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from airflow_provider_batch._schedulers.gridengine import output
from airflow_provider_batch._schedulers.gridengine.request import (
    KEY_MARK,
    GridEngineSettings,
    as_flags,
    as_options,
    plain,
    qsub_flags,
    resource_list,
    resources_of,
)
from airflow_provider_batch.schedulers import (
    Action,
    CommandScheduler,
    Completed,
    InvalidInput,
    Listed,
    Outage,
    QueueFull,
    Request,
    Resources,
    SubmitRefused,
)

# These also undo what a site's or a user's sge_request file may ask for. The script opens its own output files.
_QSUB = (
    "qsub",
    "-terse",
    "-h",
    "-b",
    "n",
    "-sync",
    "n",
    "-C",
    "",
    "-S",
    "/bin/bash",
    "-o",
    "/dev/null",
    "-e",
    "/dev/null",
)
# Only `qstat -j` says why a job is in error.
_QSTAT = r"""
export TZ=UTC0; user=$1
listing=$(qstat -xml -r -s prs -u "$user") || { code=$?; echo "$listing"; exit $code; }
echo "$listing"
[[ $listing == *'<state>E'* ]] || exit 0
ids=$(qstat -s p -u "$user" | while read -r id _ _ _ state _; do [[ $state != E* ]] || printf %s, "$id"; done)
qstat -j "${ids%,}" | while read -r line; do [[ ! $line =~ ^(job_number|error\ reason) ]] || echo "$line"; done
"""
# It stops at the first real failure, which another id's answer would hide.
_QACCT = r"""
no_record=$1; shift
for id; do
    said=$(TZ=UTC0 qacct -j "$id" 2>&1); code=$?
    if ((code == 0)); then echo "$said"; elif [[ ! $said =~ $no_record ]]; then echo "$said" >&2; exit $code; fi
done
"""
_NO_RECORD = re.compile(r"job (id|name) [^ ]+ not found|no jobs running since startup|accounting: No such file")
_NO_ANSWER = re.compile(r"commlib|unable to (send message to|contact) qmaster|gdi request|can't (unpack|connect)", re.I)
_CLOCK_SKEW = 3600  # a job's start is by its node's clock


class GridEngine(CommandScheduler):
    settings: GridEngineSettings
    title = "Grid Engine"
    enforces_walltime = True
    version_command = ("qstat", "-help")
    resource_names = (
        "cpus",
        "memory",
        "walltime",
        "gpus",
        "partition",
        "account",
        "priority",
        "sites",
        "exclude_sites",
    )
    index_variable, first_index = "SGE_TASK_ID", 1
    reserved_exit_codes = (99, 100)  # "run me again", and "keep me in error"

    @property
    def history_lag(self) -> float:
        return self.settings.accounting_delay

    async def max_array_size(self) -> int:
        most = await self.run(["qconf", "-sconf"], lambda each: int(re.findall(r"max_aj_tasks\s+(\d+)", each.out)[0]))
        return min(most or 75_000, 75_000)

    def resources_in(self, options: Mapping[str, Any]) -> Resources:
        given = plain(options)
        try:
            words = Resources.parse(
                {"partition": given.get("q"), "account": given.get("A"), "priority": given.get("p")}
            )
            return words.over(resources_of(given, self.settings))
        except ValueError as error:
            raise InvalidInput(f"The options l, pe, q, A and p must be as qsub takes them: {error}") from None

    def submit_command(self, request: Request) -> Sequence[str]:
        return [*_QSUB, *qsub_flags(request, self.settings)]

    def parse_submit(self, answer: Completed) -> str:
        if answer.returncode == 0 and (found := re.findall(r"(?m)^(\d+)(?:\.[\d:-]+)?$", answer.out)):
            return str(found[-1])
        said = " ".join(f"{answer.err} {answer.out}".replace("Exiting.", "").split())
        if re.search(r"jobs are allowed per (user|cluster)", said):
            raise QueueFull(said)
        if re.search(r"Unable to run job|^qsub: |ERROR!", said) and not _NO_ANSWER.search(said):
            raise SubmitRefused(f"qsub refused the job. {said}")
        raise Outage(f"qsub gave exit code {answer.returncode}, and no job id. {said}")

    def query_command(self, job_ids: Collection[str] | None) -> Sequence[str]:
        return ["bash", "-pc", _QSTAT, "qstat", "*" if job_ids else "$user"]  # qstat's word for ourselves

    def parse_query(self, answer: Completed) -> Iterable[Listed]:
        return output.queue(answer.out, self.settings)

    def history_command(self, job_ids: Collection[str], since: float | None) -> Sequence[str]:
        if since is None or len(job_ids) == 1:
            return ["bash", "-pc", _QACCT, "qacct", _NO_RECORD.pattern, *job_ids]
        # Each qacct reads the whole accounting file, so many jobs of ours are asked for at once, by their names.
        began = time.strftime("%Y%m%d%H%M.%S", time.gmtime(since - _CLOCK_SKEW))
        return ["env", "TZ=UTC0", "qacct", "-b", began, "-j", f"*{KEY_MARK}*"]

    def parse_history(self, answer: Completed) -> Iterable[Listed]:
        if answer.returncode and not _NO_RECORD.search(answer.err + answer.out):
            raise Outage(f"qacct failed with exit code {answer.returncode}: {answer.err[-500:]}")
        return output.accounting(answer.out, self.settings)

    def act_command(self, action: Action, job_ids: Sequence[str]) -> Sequence[str]:
        return [{"cancel": "qdel", "hold": "qhold", "release": "qrls"}[action], *_as_ranges(job_ids)]

    def edit_command(self, job: Listed, resources: Resources) -> Sequence[str]:
        """qalter replaces the whole of -l, so what is not to change is said again."""
        now = replace(job.status.requested, gpus=None)
        options = as_options(resources.over(now), resource_list(job.native["l"]), job.native["pe"], self.settings)
        return ["qalter", "-w", "e", *as_flags(options), job.status.job_id.partition(".")[0]]


def _as_ranges(job_ids: Sequence[str]) -> list[str]:
    """Each argument is a request of its own to the master."""
    runs: list[tuple[str, int, int]] = []
    for number, _, task in (each.partition(".") for each in job_ids):
        is_next = task and runs and (runs[-1][0], runs[-1][2]) == (number, int(task) - 1)
        runs.append((number, runs.pop()[1] if is_next else int(task or 0), int(task or 0)))
    return [f"{number}.{first}-{last}" if first else number for number, first, last in runs]
