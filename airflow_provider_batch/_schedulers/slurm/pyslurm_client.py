"""Slurm through pyslurm, which holds the GIL and can end its process, and so runs in a helper."""

from __future__ import annotations

import asyncio
import math
import re
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._model.stored import decode
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._schedulers.slurm import native
from airflow_provider_batch._schedulers.slurm.client import (
    Action,
    Client,
    Complaints,
    Listing,
    Receipt,
    SiteConfig,
    timeout_for,
)
from airflow_provider_batch._schedulers.slurm.nodes import Node
from airflow_provider_batch._schedulers.slurm.notation import NO_VALUE, base_id, expand_hosts, parse_bytes, parse_memory
from airflow_provider_batch._schedulers.slurm.settings import SlurmSettings
from airflow_provider_batch._schedulers.slurm.states import Record
from airflow_provider_batch._transport.base import DEFAULT_TIMEOUT, Transport
from airflow_provider_batch._transport.helper_process import HelperProcess
from airflow_provider_batch._transport.local import client_environment

_SERVER = Path(__file__).with_name("pyslurm_server.py")
_BRIEF_TIMEOUT = 15.0  # includes starting the helper


def _gres(text: str) -> dict[str, int]:
    """From ``gpu:a100:2,nic,fs:4G``. pyslurm's own reading of the text needs a plain count after each name."""
    counts = {}
    for entry in text.split(",") if text.lower() != "none" else ():
        if not (match := re.fullmatch(r"(?:gres[/:])?([^:]+(?::[^:]+)??)(?::(\d+[KMGTPkmgtp]?))?", entry)):
            raise ValueError(text)
        counts[match[1]] = parse_bytes((match[2] or "1").upper(), unit="") or 0
    return counts


def _memory(text: str) -> int:
    if not (size := parse_memory(text)):  # pyslurm would leave it out, and the job get the site's default
        raise ValueError(text)
    return size


def _warning(text: str) -> dict[str, object]:
    """pyslurm's own reading of the text knows only names that start with SIG, and takes the number 0 for 60."""
    warning = native.parse_signal(text)
    flags = {"batch_only": warning.is_for_script, "allow_reservation_overlap": warning.may_overlap_reservation}
    return {"signal": warning.number, "time": str(warning.seconds), **flags}


_FIELDS: native.Fields = {
    **native.SHARED_FIELDS,
    "begin": ("begin_time", str),
    "chdir": ("working_directory", str),
    "dependency": ("dependencies", str),
    "exclude": ("excluded_nodes", str),
    "exclusive": ("resource_sharing", lambda text: {"": "no", "user": "user", "mcs": "mcs"}[text]),
    "gpus": ("gpus", lambda text: _gres(",".join(f"gpu:{each}" for each in text.split(",")))),
    "gres": ("gres_per_node", _gres),
    "input": ("standard_in", str),
    "mail-type": ("mail_types", lambda text: "" if text.upper() == "NONE" else text),
    "mem": ("memory_per_node", _memory),
    "mem-per-cpu": ("memory_per_cpu", _memory),
    "nice": ("nice", lambda text: str(int(text or 100))),  # as text, because pyslurm skips the number 0
    "no-requeue": ("is_requeueable", lambda _: False),
    "nodelist": ("required_nodes", str),
    "ntasks": ("ntasks", int),
    "ntasks-per-node": ("ntasks_per_node", int),
    "open-mode": ("log_files_open_mode", str.lower),
    "partition": ("partitions", str),
    "requeue": ("is_requeueable", lambda _: True),
    "reservation": ("reservations", str),
    "signal": ("signal", _warning),
    "time": ("time_limit", lambda text: native.minutes(text) or "unlimited"),
    "time-min": ("time_limit_min", native.minutes),
}


class PyslurmClient(Client):
    def __init__(self, settings: SlurmSettings, transport: Transport) -> None:
        super().__init__(settings, transport)
        self._controller = _Library()
        self._database = _Library()  # apart, so that a frozen slurmdbd holds up no query

    async def version(self) -> str:
        found = await self._call("config")
        return f"Slurm {found['slurm']} (pyslurm {found['pyslurm']})"

    async def config(self, cluster: str | None) -> SiteConfig:
        return SiteConfig(**(await self._call("config", cluster))["limits"])

    async def nodes(self, cluster: str | None) -> Sequence[Node]:
        return [Node(**each) for each in await self._call("nodes", cluster)]

    def prepare(self, rendered: Rendered) -> Rendered:
        _description(rendered)
        return rendered

    async def submit_held(self, rendered: Rendered) -> Receipt:
        now = time.time()
        job_id = await self._call("submit", description=_description(rendered), key=rendered.submission.key)
        return Receipt(str(job_id), None, now)

    async def own_jobs(self, cluster: str | None, key_prefix: str) -> Sequence[Record]:
        return await _records(await self._call("own_jobs", cluster, key_prefix=key_prefix, user=self.token.user))

    async def queue(self, cluster: str | None, wanted: Collection[str], foreign: Collection[str]) -> Listing:
        now = time.time()
        return Listing(now, await _records(await self._call("queue", cluster, ids=list(set(map(base_id, wanted))))))

    async def accounting(self, cluster: str | None, job_ids: Collection[str], *, brief: bool) -> Sequence[Record]:
        arguments = {"ids": list(set(map(base_id, job_ids))), "brief": brief}
        timeout = _BRIEF_TIMEOUT if brief else DEFAULT_TIMEOUT
        return await _records(
            await self.token.use(lambda token: self._database.call("accounting", token, arguments, timeout))
        )

    async def act(self, cluster: str | None, action: Action, targets: Sequence[str]) -> Complaints:
        complaints: Complaints = await self._call("act", cluster, action=action.value, targets=targets)
        return complaints

    async def update(
        self, cluster: str | None, targets: Sequence[str], options: Mapping[str, str | None]
    ) -> Complaints:
        # pyslurm would leave these out without a word.
        if "nodes" in options:
            return dict.fromkeys(map(base_id, targets), "client=pyslurm cannot change the number of nodes")
        if "" in (options.get("nodelist"), options.get("exclude")):
            return dict.fromkeys(map(base_id, targets), "client=pyslurm cannot empty a list of nodes")
        changes = native.translate(options, _FIELDS, "pyslurm")
        complaints: Complaints = await self._call("act", cluster, action="update", targets=targets, changes=changes)
        return complaints

    async def close(self) -> None:
        await self._controller.close()
        await self._database.close()

    async def _call(self, function: str, cluster: str | None = None, **arguments: Any) -> Any:
        native.refuse_named_cluster(cluster)
        timeout = timeout_for(arguments.get("targets", ()))
        return await self.token.use(lambda token: self._controller.call(function, token, arguments, timeout))


class _Library:
    """A helper process with libslurm in it. libslurm reads its token once, so a new token needs a new process."""

    def __init__(self) -> None:
        self._helper = HelperProcess(_SERVER, "pyslurm", client_environment())
        self._token: str | None = None
        self._has_answered = False

    async def call(self, function: str, token: str | None, arguments: Mapping[str, Any], timeout: float) -> Any:
        if token != self._token:
            self._token = token
            await self._helper.restart()
        try:
            answer = await self._helper.call(
                "call", {"function": function, "token": token, **arguments}, timeout=timeout
            )
        except Outage as error:
            if self._has_answered or type(error) is not Outage or "Slurm" in str(error):
                raise
            raise Outage(
                f"{error}. Check that this host has slurm.conf, and that pyslurm was built for its Slurm."
            ) from error
        self._has_answered = True
        return answer

    async def close(self) -> None:
        await self._helper.close()


def _description(rendered: Rendered) -> dict[str, Any]:
    fields = native.translate(native.job_options(rendered, "pyslurm"), _FIELDS, "pyslurm")
    fields = _layout(fields) | fields
    environment = {"SLURM_SUBMIT_DIR": rendered.submission.cwd}
    return {**fields, "script": rendered.text, "environment": environment, "get_user_environment": True, "priority": 0}


def _layout(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The counts of tasks and nodes that sbatch would arrive at. pyslurm's default for each is exactly 1."""
    tasks, per_node = fields.get("ntasks"), fields.get("ntasks_per_node")
    if given := re.match(r"\d+", fields.get("nodes", "")):
        return {"ntasks": tasks or max(1, int(given[0])) * (per_node or 1)}
    named = len(expand_hosts(fields.get("required_nodes", "")))
    least = max(1, named, math.ceil(tasks / per_node) if tasks and per_node else 1)
    return {"nodes": f"{least}-{NO_VALUE}" if (tasks or 1) > 1 else least, "ntasks": tasks or least * (per_node or 1)}


async def _records(found: Sequence[Mapping[str, Any]]) -> list[Record]:
    return await asyncio.to_thread(lambda: [decode(Record, each) for each in found])
