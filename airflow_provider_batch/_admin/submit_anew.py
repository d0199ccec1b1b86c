"""Replacing a finished job, or part of a DAG: submitted held, recorded in the old job's directory, then released."""

from __future__ import annotations

import asyncio
import json
import os
import posixpath
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from airflow_provider_batch._jobs import replacements
from airflow_provider_batch._jobs.finish import examine_all
from airflow_provider_batch._jobs.ledger import ReplacementLedger
from airflow_provider_batch._jobs.refusals import waiting_here
from airflow_provider_batch._jobs.submit import Order, release, submit
from airflow_provider_batch._jobs.watch import next_after
from airflow_provider_batch._model import dag, job_directory
from airflow_provider_batch._model.dag import Resumption
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.resources import Resources, check_names
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.spec import JobSpec, Kind
from airflow_provider_batch._model.stored import decode
from airflow_provider_batch._model.text import local_path, to_bytes, to_text
from airflow_provider_batch._schedulers.htcondor import dag_file, dag_state
from airflow_provider_batch._site import control
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import user_file
from airflow_provider_batch._staging.job_files import stored_spec
from airflow_provider_batch._staging.user_file import MAX_FILE_BYTES
from airflow_provider_batch._transport.files import Slice

_ARRAY_SHAPE = re.compile(r"SLURM_ARRAY_TASK_(COUNT|MIN|MAX|STEP)")
_THROTTLE = re.compile(r"(?:\barray|\ba)\W*[\d,:-]+(%\d+)")


async def submit_anew(
    site: Site, old: JobHandle, named: JobHandle, spec: JobSpec, log: Log, resumption: Resumption | None = None
) -> tuple[JobHandle, str]:
    """
    Return the job that replaces ``old``, and what was done.

    :param named: what the caller asked for, which may be only some jobs of ``old``
    """
    await site.check_reaches(old)
    is_free = await replacements.read(site, old) is None
    if is_free and (done := await _submit(site, old, named, spec, log, resumption)):
        return done
    if handle := await next_after(site, old, log):
        handle = replace(handle, outputs=named.outputs)
        return handle, f"it had been resubmitted already, as job {control.name_of(handle)}, which is left as it is"
    if await replacements.read(site, old):
        raise InvalidInput("its task has gone on to a new attempt. Resubmit the job of that one")
    raise InvalidInput(f"the new job could not be recorded in {old.directory}, so it was cancelled")


async def _submit(
    site: Site, old: JobHandle, named: JobHandle, spec: JobSpec, log: Log, resumption: Resumption | None
) -> tuple[JobHandle, str] | None:
    """None if someone else has written the replacement record first."""
    if spec.inputs:  # this spec comes from the cluster, which must not choose what we read here
        raise InvalidInput("its inputs are on the worker that submitted it. Clear its task, or submit its spec again")
    names = (job_directory.DESCRIPTION, job_directory.SCRIPT)
    contents = await site.read([Slice(f"{old.directory}/{name}", 0, MAX_FILE_BYTES) for name in names])
    description, script = (to_text(each.data) if each else "" for each in contents)
    spec, note = await _narrowed(site, old, named, spec, script, log)
    owner = decode(Owner, json.loads(description)["owner"])
    with tempfile.TemporaryDirectory(prefix="airflow-batch-") as scratch:
        if spec.local_file:  # we use the copy that was uploaded, for the same reason
            copy = os.path.join(scratch, os.path.basename(spec.local_file))
            await asyncio.to_thread(Path(local_path(copy)).write_bytes, to_bytes(script))
            spec = replace(spec, **{f"local_{spec.kind}": copy})  # type: ignore[arg-type]
        order = Order(spec, owner, new_key(site.settings.deployment, owner, 0), resumption=resumption)
        ledger = ReplacementLedger(site, old)
        if (handle := await submit(site, order, ledger, log, may_wait=False)) is None:
            return None
    await waiting_here(lambda: release(site, handle, ledger, log, is_fresh=not ledger.refusals.texts), log)
    return replace(handle, outputs=named.outputs), f"submitted anew as job {control.name_of(handle)}{note}"


async def _narrowed(
    site: Site, old: JobHandle, named: JobHandle, spec: JobSpec, script: str, log: Log
) -> tuple[JobSpec, str]:
    """Leave out the jobs that succeeded, where that is possible. All others go, or a waiting task would miss them."""
    [statuses] = await control.statuses(site, [old])
    if unfinished := [status.job_id for status in statuses if not status.state.is_final]:
        raise InvalidInput(f"job {unfinished[0]}, of the same submission, has not finished")
    if len(statuses) == 1:
        return spec, ""
    if old.wrapped:
        statuses = [each.judgement.status for each in await examine_all(site, statuses, spec.rules, log)]
    failed = sorted(index_of(each.job_id) for each in statuses if verdict_of(each, spec.rules) is not Verdict.SUCCESS)
    if len(failed) in (0, len(statuses)):
        why_all = "none of them failed" if not failed else "all of them failed"
    elif spec.kind is Kind.SUBMIT_FILE:
        why_all = "a submit file can only be queued as a whole"
    elif shape := _ARRAY_SHAPE.search(script):
        why_all = f"the script reads {shape[0]}, which a smaller array would change"
    elif control.name_of(named) != old.job_id and index_of(control.name_of(named)) not in failed:
        raise InvalidInput(f"it succeeded, and others of its array did not. Resubmit {old.job_id} to run those again")
    else:
        throttle = _THROTTLE.search(f"{spec.options}\n{script}")
        array = ",".join(map(str, failed)) + (throttle[1] if throttle else "")
        options = {name: value for name, value in spec.options.items() if name.lstrip("-") not in ("array", "a")}
        note = f", with the {len(failed)} of its {len(statuses)} jobs that did not succeed"
        return replace(spec, options={**options, "array": array}), note
    if control.name_of(named) != old.job_id and len(failed) != len(statuses):
        raise InvalidInput(f"{why_all}. Resubmit {old.job_id} to run all {len(statuses)} jobs again")
    return spec, f", with all its {len(statuses)} jobs: {why_all}"


async def resubmit_dag(
    site: Site, handle: JobHandle, dag_nodes: Sequence[str] | None, resources: Resources, log: Log
) -> JobHandle:
    """
    Start a new DAGMan job that reruns ``dag_nodes`` and their descendants with ``resources``, and return its handle.

    None stands for the nodes that failed. Any other node that is not done runs too, with the request that it had.
    """
    name = f"Job {control.name_of(handle)}"
    await site.check_reaches(handle)
    record = await dag_state.read_record(site.transport, handle.directory) if handle.directory else None
    spec = await stored_spec(site, handle)
    if not (record and spec and handle.directory):
        raise InvalidInput(f"{name} is not a DAG that Airflow submitted, or its directory is gone.")
    if replacement := await next_after(site, handle, log):
        raise InvalidInput(
            f"{name} has been resubmitted already, as job {control.name_of(replacement)}. Name that one."
        )
    [statuses] = await control.statuses(site, [handle])
    if not all(status.state.is_final for status in statuses):
        raise InvalidInput(f"{name} is a DAG that still runs. Cancel it, or let it end, before resubmitting its nodes.")

    original, cwd = f"{handle.directory}/{dag_state.ORIGINAL}/{record.name}", posixpath.dirname(record.copy)
    outline = await dag_file.outline(site.transport, await user_file.read_remote(site, original, "dag_file"), cwd)
    progress = await dag_state.read_progress(site.transport, record.copy)
    if dag_nodes is None:
        if progress.has_succeeded:
            raise InvalidInput(f"{name} is a DAG that succeeded. Name the nodes to run again in dag_nodes.")
        again = outline.with_descendants(_outermost(node, outline) for node in progress.failed)
        done = progress.done
    else:
        if not dag_nodes:
            raise InvalidInput("dag_nodes must be a list of one or more node names.")
        check_names(dag_nodes, {*outline.nodes, *outline.nested}, "DAG node")
        again = outline.with_descendants(dag_nodes)
        done = frozenset(node for node in progress.done if _outermost(node, outline) not in again)
    changed = {node: resources.over(record.resources.get(node, Resources())) for node in again if resources.given()}
    resumption = dag.Resumption(handle.directory, tuple(sorted(done)), {**record.resources, **changed})

    spec = replace(spec, dag_file=original, local_dag_file=None, cwd=cwd)
    replacement, _ = await submit_anew(site, handle, handle, spec, log, resumption)
    return replacement


def _outermost(node: str, outline: dag_file.Outline) -> str:
    splice = node.partition("+")[0]
    return splice if splice in outline.nested else node
