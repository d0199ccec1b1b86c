"""Slurm through slurmrestd."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from airflow_provider_batch._model.errors import Outage, SubmitRefused
from airflow_provider_batch._model.handle import index_of
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._schedulers.checks import pass_on_warnings
from airflow_provider_batch._schedulers.slurm import native, rest_output, states
from airflow_provider_batch._schedulers.slurm.client import (
    BRIEF_TIMEOUT,
    Action,
    Client,
    Complaints,
    Listing,
    Receipt,
    SiteConfig,
)
from airflow_provider_batch._schedulers.slurm.nodes import Node
from airflow_provider_batch._schedulers.slurm.notation import base_id, expand_hosts, format_indexes, unfold
from airflow_provider_batch._schedulers.slurm.rest_output import Json, items, reading
from airflow_provider_batch._schedulers.slurm.rest_session import NotSent, Session
from airflow_provider_batch._schedulers.slurm.settings import SlurmSettings
from airflow_provider_batch._schedulers.slurm.states import Record
from airflow_provider_batch._transport.base import DEFAULT_TIMEOUT, Transport

_MAIL = {"ALL": ["BEGIN", "END", "FAIL", "REQUEUE", "STAGE_OUT", "INVALID_DEPENDENCY"], "NONE": []}

# slurmrestd gives one submission or every user's jobs, at 8 kB each. Up to this many are asked for one by one.
_FEW = 16
_IDS_PER_URL = 500
_CANNOT_SPLIT = "client=rest can change these elements only together with the rest of their array; use client=cli"


def _limit(text: str) -> int | dict[str, bool]:
    return native.minutes(text) or {"set": False, "infinite": True}


def _warning(text: str) -> tuple[str, int, list[str]]:
    warning = native.parse_signal(text)
    flags = ["BATCH_JOB"] * warning.is_for_script + ["RESERVATION_JOB"] * warning.may_overlap_reservation
    return str(warning.number), warning.seconds, flags


_FIELDS: native.Fields = {
    **native.SHARED_FIELDS,
    **{name: (name, str) for name in ("dependency", "partition", "prefer", "reservation")},
    "chdir": ("current_working_directory", str),
    "exclude": ("excluded_nodes", expand_hosts),
    "exclusive": ("shared", lambda text: [{"": "none", "user": "user", "mcs": "mcs"}[text]]),
    "gpus": ("tres_per_job", lambda text: f"gres/gpu:{text}"),
    "gres": ("tres_per_node", lambda text: ",".join(f"gres/{each.removeprefix('gres/')}" for each in text.split(","))),
    "input": ("standard_input", str),
    "mail-type": (
        "mail_type",
        lambda text: [kind for each in text.upper().split(",") for kind in _MAIL.get(each, [each])],
    ),
    "nice": ("nice", lambda text: int(text or 100)),
    "no-requeue": ("requeue", lambda _: False),
    "nodelist": ("required_nodes", expand_hosts),
    "ntasks": ("tasks", int),
    "ntasks-per-node": ("tasks_per_node", int),
    "open-mode": ("open_mode", lambda text: [text.upper()]),
    "requeue": ("requeue", lambda _: True),
    "signal": (("kill_warning_signal", "kill_warning_delay", "kill_warning_flags"), _warning),
    "time": ("time_limit", _limit),
    "time-min": ("time_minimum", _limit),
}


def _fields(options: Mapping[str, str | None]) -> dict[str, Any]:
    return native.translate(options, _FIELDS, "rest")


def _description(rendered: Rendered) -> dict[str, Any]:
    fields = _fields(native.job_options(rendered, "rest"))
    # What sbatch would add. The first variable asks for the user's login environment.
    environment = ["SLURM_GET_USER_ENV=1", f"SLURM_SUBMIT_DIR={rendered.submission.cwd}"]
    if per_node := fields.get("tasks_per_node"):
        # Left to itself, the controller takes one node and drops the other tasks, and srun starts one on each node.
        environment.append(f"SLURM_NTASKS_PER_NODE={per_node}")
        fields.setdefault("nodes", str(math.ceil(fields.get("tasks", 1) / per_node)))
        if fields["nodes"].isdecimal():
            fields.setdefault("tasks", int(fields["nodes"]) * per_node)
    key = rendered.submission.key
    return {**fields, "script": rendered.text, "environment": environment, "hold": True, "argv": [key]}


class RestClient(Client):
    def __init__(self, settings: SlurmSettings, transport: Transport) -> None:
        super().__init__(settings, transport)
        self._api = Session(settings, self.token)
        self._clock_offset = 0.0  # of the controller's clock from ours

    async def version(self) -> str:
        # ping answers even to a bad token.
        body = (await self._api.call("GET", "slurm", "licenses/")).checked()
        return f"Slurm {body['meta']['slurm']['release']} (REST {self._api.version})"

    async def config(self, cluster: str | None) -> SiteConfig:
        return SiteConfig()  # slurmrestd does not tell

    async def nodes(self, cluster: str | None) -> Sequence[Node]:
        nodes = items((await self._api.call("GET", "slurm", "nodes/")).checked(), "nodes")
        return await asyncio.to_thread(lambda: [*map(rest_output.node, nodes)])

    async def time_limits(self, cluster: str | None) -> Mapping[str, timedelta]:
        partitions = items((await self._api.call("GET", "slurm", "partitions/")).checked(), "partitions")
        return rest_output.time_limits(partitions)

    def prepare(self, rendered: Rendered) -> Rendered:
        _description(rendered)
        return rendered

    async def submit_held(self, rendered: Rendered) -> Receipt:
        now = time.time() + self._clock_offset
        try:
            reply = await self._api.call("POST", "slurm", "job/submit", json={"job": _description(rendered)}, raw=True)
        except NotSent as error:
            raise SubmitRefused(str(error), permanent=False) from error
        if reply.body.get("job_id") and not reply.errors:
            pass_on_warnings(rendered.submission, f"{reply.body.get('job_submit_user_msg') or ''}\n{reply.warnings}")
            return Receipt(str(reply.body["job_id"]), None, now)
        if not reply.errors:
            raise Outage("slurmrestd named neither a job nor an error")
        number = reply.errors[0][0]
        has_jobs = number == native.OVER_A_LIMIT and bool(await self.own_jobs(None, ""))
        said = f"{reply.said} {reply.body.get('job_submit_user_msg') or ''}".strip()
        raise native.numbered_refusal(number, said, has_jobs=has_jobs)

    async def own_jobs(self, cluster: str | None, key_prefix: str) -> Sequence[Record]:
        user = self.settings.login or self.token.user

        def is_ours(job: Json) -> bool:
            return key_prefix in job["command"] + job["comment"] and user in (None, job["user_name"])

        records = await self._records(await self._jobs(cluster, "jobs/"), is_ours)
        return [record for record in records if not states.is_final(record)]

    async def queue(self, cluster: str | None, wanted: Collection[str], foreign: Collection[str]) -> Listing:
        ids = set(map(base_id, wanted))
        paths = [f"job/{job_id}" for job_id in sorted(ids)] if len(ids) <= _FEW else ["jobs/"]
        jobs = [job for path in paths for job in await self._jobs(cluster, path)]

        def is_asked_for(job: Json) -> bool:
            return any(str(job[name]) in ids for name in ("job_id", "array_job_id", "het_job_id"))

        return Listing(time.time() + self._clock_offset, await self._records(jobs, is_asked_for))

    async def accounting(self, cluster: str | None, job_ids: Collection[str], *, brief: bool) -> Sequence[Record]:
        ids = sorted(job_ids) if await self._api.has_accounting() else []
        jobs: list[Json] = []
        for start in range(0, len(ids), _IDS_PER_URL):
            params = {"step": ids[start : start + _IDS_PER_URL], "show_duplicates": "true"}
            timeout = BRIEF_TIMEOUT if brief else DEFAULT_TIMEOUT
            reply = await self._api.call("GET", "slurmdb", "jobs/", params=params, timeout=timeout)
            jobs += items(reply.checked(), "jobs")
        return await asyncio.to_thread(lambda: [*map(rest_output.accounting_record, jobs)])

    async def act(self, cluster: str | None, action: Action, targets: Sequence[str]) -> Complaints:
        native.refuse_named_cluster(cluster)
        if action is Action.REQUEUE_HELD:
            return dict.fromkeys(map(base_id, targets), "client=rest cannot requeue a job")
        if action is not Action.CANCEL:
            return await self._change(targets, {"hold": action is Action.HOLD})
        body = (await self._api.call("DELETE", "slurm", "jobs/", json={"jobs": list(targets)})).checked()
        with reading():
            failures = [each for each in body["status"] or () if each["error"]["code"]]
            return {job: each["error"]["string"] for each in failures for job in unfold(each["step_id"])}

    async def update(
        self, cluster: str | None, targets: Sequence[str], options: Mapping[str, str | None]
    ) -> Complaints:
        native.refuse_named_cluster(cluster)
        return await self._change(targets, _fields(options))

    async def close(self) -> None:
        await self._api.close()

    async def _change(self, targets: Sequence[str], fields: Json) -> Complaints:
        """A change goes to a number. An array's base id means all of it, and only started elements have another."""
        numbers = {target: target for target in targets if target.isdecimal()}
        complaints: Complaints = {}
        if partial := native.elements(targets):
            records = (await self.queue(None, partial, ())).records
            for base, chosen in partial.items():
                complaints |= dict.fromkeys(chosen, "it is not in the queue")
                live = [each for each in records if base_id(each.job_id) == base and not states.is_final(each)]
                is_all = all(native.within(record, chosen) for record in live)
                numbers |= {base: base} if live and is_all else {}
                for record in live:
                    for job in chosen.intersection(unfold(record.job_id)):
                        if is_all or record.raw_id != base:
                            del complaints[job]
                            numbers |= {} if is_all else {job: record.raw_id}
                        else:
                            complaints[job] = _CANNOT_SPLIT
        for job, number in numbers.items():
            reply = await self._api.call("POST", "slurm", f"job/{number}", json=fields)
            with reading():
                results = [result for result in reply.body.get("results") or () if result["error_code"]]
                failed = {each: result["error"] for result in results for each in unfold(result["step_id"])}
            complaints |= failed or ({job: reply.said} if reply.errors else {})
        return complaints

    async def _jobs(self, cluster: str | None, path: str) -> Sequence[Json]:
        native.refuse_named_cluster(cluster)
        reply = await self._api.call("GET", "slurm", path)
        if reply.errors and all(number == native.UNKNOWN_JOB for number, _ in reply.errors):
            return []
        with reading():
            if answered_at := reply.checked().get("last_update"):
                self._clock_offset = answered_at - time.time()
        return items(reply.body, "jobs")

    async def _records(self, jobs: Sequence[Json], is_wanted: Callable[[Json], bool]) -> list[Record]:
        with reading():
            records = await asyncio.to_thread(lambda: [*map(rest_output.queue_record, filter(is_wanted, jobs))])
        # slurmrestd cuts the list of an array's waiting elements at 64 bytes. The list of states names them all.
        for position, record in enumerate(records):
            if "..." in record.job_id:
                base = base_id(record.job_id)
                reply = await self._api.call("GET", "slurm", "jobs/state/", params={"job_id": base})
                with reading():
                    listed = {job for each in items(reply.checked(), "jobs") for job in unfold(each["job_id"])}
                waiting = [index_of(job) for job in listed - {each.job_id for each in records} if "_" in job]
                records[position] = replace(record, job_id=f"{base}_[{format_indexes(waiting)}]")
        return records
