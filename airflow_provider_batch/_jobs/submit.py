"""
Hold, record, release: for one job or many.

Only a job whose id is in a ledger is ever released. A crash or a lost reply at any point can thus leave
only held copies, which never run and are cancelled by their key.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from airflow_provider_batch._jobs.ledger import Ledger, Refusals
from airflow_provider_batch._jobs.refusals import TryLater, after_refusal, counting_refusals
from airflow_provider_batch._jobs.stop import Keys, StopReason, stop, stop_by_key
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.checkpoint import Link
from airflow_provider_batch._model.dag import Resumption
from airflow_provider_batch._model.errors import AccessDenied, BatchError, InvalidInput, Outage, SubmitRefused
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._model.key import Owner, token_of
from airflow_provider_batch._model.references import ReferenceWord
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._site import proxy
from airflow_provider_batch._site.batcher import one_each
from airflow_provider_batch._site.control import act_on_unfinished, name_of, summarise
from airflow_provider_batch._site.log import Log
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import checkpoints
from airflow_provider_batch._staging.inputs import send_inputs, share_inputs
from airflow_provider_batch._staging.job_files import describe_submission, job_files, new_directory
from airflow_provider_batch._staging.references import carried_beside, lay_out_for_transfer
from airflow_provider_batch._staging.wrapper import link_file
from airflow_provider_batch._transport import files


@dataclass(frozen=True)
class Order:
    """
    What to submit. The fields from ``size`` to ``may_be_unwatched`` are those of ``Submission``.

    :param directory: by default a new one under ``WORK_DIR/jobs``
    :param files: more files for it
    :param shares: a tree's directory, which has the inputs already. Its jobs are one for each node, and a key is used
        once.
    :param own_paths: for each job of a tree, the paths of the references that only it is given
    :param links: with ``checkpoint``, one for each job
    :param pilot: a script that the jobs run in place of the spec's command, which is then that of its items
    :param what: for the log, after the job's id
    """

    spec: JobSpec
    owner: Owner
    key: str
    directory: str | None = None
    size: int | None = None
    max_running: int | None = None
    avoid_nodes: tuple[str, ...] = ()
    resumption: Resumption | None = None
    may_be_unwatched: bool = False
    files: Mapping[str, bytes] = field(default_factory=dict)
    shares: str | None = None
    own_paths: Sequence[Sequence[str]] = ()
    links: Sequence[Link] = ()
    pilot: bytes | None = None
    what: str = ""


async def submit(site: Site, order: Order, ledger: Ledger, log: Log, *, may_wait: bool = True) -> JobHandle | None:
    """
    Return the jobs, held and recorded; None if another process was first.

    :raises TryLater: the site cannot take them yet, and the caller ``may_wait``
    :raises QueueFull: only for a ``size``, since fewer may fit
    :raises SubmitRefused: for good, or the patience for it is used up. Nothing is left on the site.
    """
    directory = order.directory
    try:
        async with counting_refusals(site, ledger, order.spec.rules.queue_timeout, can_split=bool(order.size)):
            directory = directory or await new_directory(site, order.owner, order.key)
            handle = await _submit_held(site, await _prepare(site, order, directory, log), ledger)
    except (TryLater, SubmitRefused, InvalidInput) as error:
        if order.shares or not (may_wait and isinstance(error, TryLater)):
            await _discard(site, order.key, directory, ledger)
        if not may_wait and isinstance(error, TryLater):
            raise SubmitRefused(str(error), permanent=False) from None
        raise
    ledger.refusals = Refusals()
    if not await ledger.claim(handle):
        ledger.may_have_copies = True
        await _discard(site, order.key, directory, ledger)
        return None
    site.metrics.submitted(len(handle.members))
    what = order.what or (f" ({len(handle.members)} jobs)" if len(handle.members) > 1 else "")
    log.info("Submitted %s job %s%s. Its directory is %s", site.scheduler.title, name_of(handle), what, directory)
    await cancel_copies(site, order.key, ledger, keep=handle)
    return handle


async def release(site: Site, handle: JobHandle, ledger: Ledger, log: Log, *, is_fresh: bool) -> None:
    """
    Lift the hold of submission. An id that was not made just now may be someone else's, so we look first.

    :raises TryLater: the release was refused
    :raises SubmitRefused: it was refused too often, and the jobs were cancelled
    """
    if handle.user_hold:
        await site.scheduler.hand_over(handle)
        log.info("The job stays held, as its file or its options ask")
    elif handle.members:
        lift = site.scheduler.release
        results = await lift([handle]) if is_fresh else (await act_on_unfinished(site, [handle], lift))[0]
        if not (summary := summarise(handle, one_each(results, len(handle.members)) if is_fresh else results)).ok:
            refusal = SubmitRefused(f"it stays held, since its release was refused: {summary.detail}", permanent=False)
            if isinstance(sequel := await after_refusal(site, ledger, refusal), SubmitRefused):
                await stop(site, [handle], StopReason.NOT_RELEASED)
            raise sequel
    ledger.refusals = Refusals()
    await ledger.released(handle)


async def cancel_copies(site: Site, key: str, ledger: Ledger, keep: JobHandle | None = None) -> None:
    """Best effort, since copies never run, and ``reap`` finds them."""
    if ledger.may_have_copies:
        with contextlib.suppress(Outage):
            await stop_by_key(site, Keys([key]), StopReason.HELD_COPY, set(keep.members) if keep else ())


async def _discard(site: Site, key: str, directory: str | None, ledger: Ledger) -> None:
    await cancel_copies(site, key, ledger)
    if directory and directory.endswith(token_of(key)):
        await files.remove(site.transport, directory, carried_beside(directory))


async def _prepare(site: Site, order: Order, directory: str, log: Log) -> Rendered:
    spec = order.spec
    await proxy.check_before_submit(site, spec.resources.walltime, log)
    shared = [each["path"] for each in spec.references]
    if isinstance(spec.container, ReferenceWord):  # an image is for the runtime, and not for the job in it
        shared.remove(spec.container)
    submission = replace(
        await describe_submission(site, spec, order.owner, order.key, directory),
        size=order.size,
        max_running=order.max_running,
        avoid_nodes=order.avoid_nodes,
        resumption=order.resumption,
        may_be_unwatched=order.may_be_unwatched,
        referred=(*shared, *itertools.chain(*order.own_paths)),
        warn=partial(log.warning, "%s"),
    )
    if not spec.kind.is_wrapped:  # rendering reads the files that a submit file names
        await send_inputs(site, spec, directory, log, shared=False)
    rendered = await site.scheduler.render(submission)
    if order.shares and len(rendered.indexes or [0]) != (order.size or 1):
        raise InvalidInput("options must not ask for an array: each node or item is exactly one job.")
    links = _links_by_directory(order, rendered)
    for warning in rendered.warnings:
        log.warning("%s", warning)
    if spec.kind.is_wrapped and not order.shares:
        await send_inputs(site, spec, directory, log, shared=rendered.indexes is not None)
    contents = await asyncio.to_thread(job_files, rendered, order.owner, is_node=bool(order.shares))
    contents |= {f"{place}{job_directory.LINK}": link_file(link) for place, link in links.items()}
    if order.pilot:
        contents |= {job_directory.ITEM_COMMAND: contents[job_directory.COMMAND], job_directory.COMMAND: order.pilot}
    await files.write(site.transport, directory, {**contents, **order.files})
    if rendered.transfers:
        await checkpoints.send(site, {f"{directory}/{place}": link for place, link in links.items()})
    if rendered.carries and order.size:
        await lay_out_for_transfer(site, directory, shared, dict(enumerate(order.own_paths)))
    elif rendered.carries:
        await lay_out_for_transfer(site, directory, submission.referred, {})
    if order.shares:
        await share_inputs(site, spec, order.shares, directory)
    return rendered


def _links_by_directory(order: Order, rendered: Rendered) -> dict[str, Link]:
    """Relative to the submission's, and ready to have a name added."""
    if not (checkpoint := order.spec.checkpointing):
        return {}
    if not order.links:
        raise InvalidInput(
            "A job with checkpoint needs its task to continue it. Clear the task: it keeps the checkpoint."
        )
    if rendered.indexes is not None and not order.shares:
        raise InvalidInput(
            "checkpoint cannot be used with a script or options that ask for an array. Use BatchArrayOperator."
        )
    checkpoint.check_fits(rendered.walltime)
    places = [""] if rendered.indexes is None else [f"{index}/" for index in rendered.indexes]
    return dict(zip(places, order.links, strict=True))


async def _submit_held(site: Site, rendered: Rendered, ledger: Ledger) -> JobHandle:
    key, marker, had_copies = rendered.submission.key, (await site.paths()).marker, ledger.may_have_copies
    if had_copies:
        if found := await _find_submitted(site, rendered):
            return replace(found, marker=marker)
        await stop_by_key(site, Keys([key]), StopReason.HELD_COPY)
    # From here until an answer comes, a crash may leave a job that nobody has recorded.
    ledger.may_have_copies = True
    await ledger.intend(key, rendered.submission.directory)
    call = asyncio.ensure_future(site.scheduler.submit_held(rendered))
    try:
        handle = await asyncio.shield(call)
    except asyncio.CancelledError:  # ending our command would not end what the scheduler does with it
        site.see_through(_cancel_once_answered(site, call, key))
        raise
    except (SubmitRefused, AccessDenied):
        ledger.may_have_copies = had_copies
        raise
    except Outage:
        with contextlib.suppress(Outage):
            if found := await _find_submitted(site, rendered):
                return replace(found, marker=marker)
        raise
    ledger.may_have_copies = had_copies
    return replace(handle, marker=marker)


async def _cancel_once_answered(site: Site, call: Awaitable[JobHandle], key: str) -> None:
    with contextlib.suppress(BatchError):
        await call
    with contextlib.suppress(BatchError):
        await stop_by_key(site, Keys([key]), StopReason.HELD_COPY)


async def _find_submitted(site: Site, rendered: Rendered) -> JobHandle | None:
    """The job that an unanswered submit made, if we can tell that it is whole. It is still held."""
    submission = rendered.submission
    if not submission.spec.kind.is_wrapped:  # only the reply would have told how many jobs the file queues
        return None
    for found in await site.scheduler.find(submission.key):
        if len(found.members) == len(rendered.indexes or [0]):
            is_array = rendered.indexes is not None
            members = tuple(sorted(found.members, key=index_of))
            place = replace(found, members=members, directory=submission.directory)
            return replace(place, wrapped=True, array=is_array, user_hold=rendered.user_hold)
    return None
