"""The view's routes. Each lies below a DAG's id, so the app as a whole checks the user's rights on that DAG."""

from __future__ import annotations

import asyncio
import logging
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Literal

from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import StringConstraints

from airflow_provider_batch._admin.resubmit import resubmit
from airflow_provider_batch._airflow.compat_server import GetUserDep, action_logging
from airflow_provider_batch._jobs.stop import StopReason, stop
from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.resources import AMOUNTS, Resources, check_names
from airflow_provider_batch._model.status import ActionResult
from airflow_provider_batch._site import control
from airflow_provider_batch._site.site import Site
from airflow_provider_batch.links.batch import VIEW_ROUTE, task_instance_path
from airflow_provider_batch.ui import _access
from airflow_provider_batch.ui._access import NotOwned, group_of
from airflow_provider_batch.ui._masking import Mask
from airflow_provider_batch.ui._static import static_file
from airflow_provider_batch.ui._subject import Missing, Subject, Subjects

_STATUS_CODES: dict[type[Exception], int] = {NotOwned: 403, Missing: 404, InvalidInput: 422, BatchError: 502}
_MAX_DETAILS = 5

Action = Literal["cancel", "hold", "release", "resubmit"]

log = logging.getLogger(__name__)

app = FastAPI(
    openapi_url=None, dependencies=[Depends(_access.require_task_reader), Depends(_access.require_log_reader)]
)
record_in_audit_log = action_logging("batch_job_action")
_shared: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Subjects] = weakref.WeakKeyDictionary()


async def _subjects() -> Subjects:
    return _shared.setdefault(asyncio.get_running_loop(), Subjects())


async def _owner(dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Owner:
    return Owner(dag_id, run_id, task_id, map_index)


SubjectsDep = Annotated[Subjects, Depends(_subjects)]
OwnerDep = Annotated[Owner, Depends(_owner)]
_Unfolding = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,9}:[0-9]{1,9}$")]


@app.middleware("http")
async def explain_and_add_headers(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    try:
        response = await call_next(request)
    except (NotOwned, Missing, BatchError) as error:
        code = next(code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
        response = JSONResponse({"detail": Mask()(str(error))}, code)
    except TimeoutError:
        response = JSONResponse({"detail": "The site did not answer in time."}, 504)
    response.headers.update(_access.RESPONSE_HEADERS)
    return response


@app.get("/{dag_id}/view")
def view() -> Response:
    return static_file("view.html")


@app.get("/{dag_id}/static/{name:path}")
def static(name: str) -> Response:
    return static_file(name)


@app.get("/{dag_id}/state", dependencies=[Depends(_access.require_same_origin)])
async def state(
    owner: OwnerDep,
    subjects: SubjectsDep,
    may_act: Annotated[bool, Depends(_access.is_editor)],
    unfold: Annotated[list[_Unfolding], Query(default_factory=list)],
    node: int | None = None,
    attempt: int | None = None,
) -> JSONResponse:
    """All that the page shows. ``unfold`` is ``NODE:ROWS``, and ``node`` and ``attempt`` choose the job."""
    page: dict[str, Any] = {"may_act": may_act}
    if (subject := await subjects.of(owner)) is None:
        return JSONResponse(page)
    chosen = subject.node_for(node)
    page["job"] = await subjects.job_page(subject, chosen, attempt)
    if subject.attempt and subject.attempt.handle is None:
        page["refusals"] = [Mask()(refusal) for refusal in subject.attempt.refusals]
        page["is_reused"] = subject.attempt.is_reused
        page["is_queue_full"] = subject.attempt.full_queue_waits > 0
    if subject.node:
        start = task_instance_path(owner.dag_id, owner.run_id, f"{group_of(owner)}.start")
        page["whole_tree"] = f"{start}/plugin/{VIEW_ROUTE}"
    elif subject.journal:
        choices = {int(each.split(":")[0]): int(each.split(":")[1]) for each in unfold}
        page["tree"] = (await subjects.picture(subject.journal)).page(owner, choices)
    return JSONResponse(page)


@app.post(
    "/{dag_id}/actions/{action}",
    dependencies=[Depends(_access.require_same_origin), Depends(_access.require_editor), Depends(record_in_audit_log)],
)
async def press(
    action: Action,
    owner: OwnerDep,
    subjects: SubjectsDep,
    user: GetUserDep,
    changes: Annotated[dict[str, str], Body(alias="resources", default_factory=dict)],
    job_id: Annotated[str | None, Body()] = None,
    node: int | None = None,
) -> dict[str, Any]:
    """``job_id`` selects nothing: it is what the user saw, and must still be the latest job."""
    check_names(changes, (*AMOUNTS, "partition"), "resource")
    asked = Resources.parse(changes)
    if (subject := await subjects.of(owner)) is None:
        raise Missing("This task instance has no job.")
    handles = await _handles(subjects, subject, action, node, job_id)
    results = await _act(subject.site, action, handles, asked, user.get_name())
    subjects.note_action(subject.site)
    telling = [each for each in results if not each.ok] or results
    details = [f"Job {each.job_id}: {each.detail}" for each in telling if each.detail][:_MAX_DETAILS]
    return {"ok": all(each.ok for each in results), "detail": Mask()("; ".join(details))}


async def _handles(
    subjects: Subjects, subject: Subject, action: Action, node_id: int | None, seen: str | None
) -> list[JobHandle]:
    node = subject.node_for(node_id)
    if subject.journal and node is None:
        if action == "resubmit":
            raise InvalidInput("Choose the node to resubmit.")
        return [submission.handle.only(submission.open) for submission in subject.journal.state.submissions.values()]
    jobs = await subjects.jobs(subject, node)
    if not jobs or jobs[-1].spec is None:
        raise Missing("This task instance has no job on the site.")
    if control.name_of(jobs[-1].handle) != seen:
        raise HTTPException(409, f"The latest job is {control.name_of(jobs[-1].handle)}, so nothing was done.")
    return [jobs[-1].handle]


async def _act(
    site: Site, action: Action, handles: Sequence[JobHandle], asked: Resources, user: str
) -> Sequence[ActionResult]:
    if action == "cancel":
        return await stop(site, handles, StopReason.REQUESTED, f"cancelled by {user} in Airflow")
    if action == "hold":
        return await control.hold(site, handles, f"held by {user} in Airflow")
    if action == "release":
        return await control.release(site, handles)
    return await resubmit(site, handles, None, asked, log)
