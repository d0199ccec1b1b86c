"""The view's routes. Each lies below a DAG's id, so the app as a whole checks the user's rights on that DAG."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import StringConstraints

from airflow_provider_batch._airflow.compat_server import DagAccessEntity, GetUserDep, redact, requires_access_dag
from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.resources import AMOUNTS, Resources, check_names
from airflow_provider_batch.ui import _access, _task
from airflow_provider_batch.ui._access import NotOwned
from airflow_provider_batch.ui._masking import Mask
from airflow_provider_batch.ui._page import Choice, page_of
from airflow_provider_batch.ui._presses import Action, Wish, carry_out
from airflow_provider_batch.ui._search import Search
from airflow_provider_batch.ui._static import static_file
from airflow_provider_batch.ui._subject import Missing, Subjects

_STATUS_CODES: dict[type[Exception], int] = {NotOwned: 403, Missing: 404, InvalidInput: 422, BatchError: 502}
_LONGEST_SEARCH = 500

app = FastAPI(
    openapi_url=None, dependencies=[Depends(_access.require_task_reader), Depends(_access.require_log_reader)]
)
_shared: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Subjects] = weakref.WeakKeyDictionary()


async def _subjects() -> Subjects:
    return _shared.setdefault(asyncio.get_running_loop(), Subjects())


async def _owner(dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Owner:
    return Owner(dag_id, run_id, task_id, map_index)


async def _search(
    find: Annotated[str, Query(max_length=_LONGEST_SEARCH)] = "",
    in_state: str = "",
    like: int | None = None,
    pilot: int | None = None,
    slowest: bool = False,
    start: Annotated[int | None, Query(ge=0)] = None,
) -> Search:
    return Search(find, in_state, like, pilot, slowest, start)


def _may_read_xcoms(request: Request, user: GetUserDep) -> bool:
    """A job's result is as private as the XCom that it becomes."""
    try:
        requires_access_dag("GET", DagAccessEntity.XCOM)(request, user)
    except HTTPException:
        return False
    return True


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
    with_results: Annotated[bool, Depends(_may_read_xcoms)],
    search: Annotated[Search, Depends(_search)],
    unfold: Annotated[list[_Unfolding], Query(default_factory=list)],
    node: int | None = None,
    attempt: int | None = None,
    totals: bool = False,
) -> JSONResponse:
    """All that the page shows. ``unfold`` is ``NODE:ROWS``."""
    unfolded = {int(each.split(":")[0]): int(each.split(":")[1]) for each in unfold}
    page = await page_of(subjects, owner, Choice(node, attempt, unfolded, search, totals), with_results=with_results)
    return JSONResponse({"may_act": may_act, **page})


@app.post(
    "/{dag_id}/actions/{action}", dependencies=[Depends(_access.require_same_origin), Depends(_access.require_editor)]
)
async def press(
    action: Action,
    owner: OwnerDep,
    subjects: SubjectsDep,
    user: GetUserDep,
    changes: Annotated[dict[str, str], Body(alias="resources", default_factory=dict)],
    job_id: Annotated[str | None, Body()] = None,
    state: Annotated[str | None, Body()] = None,
    node: int | None = None,
) -> dict[str, Any]:
    ok, detail = False, "It was interrupted, and may or may not have taken effect."
    try:
        check_names(changes, (*AMOUNTS, "partition"), "resource")
        wish = Wish(action, user.get_name(), Resources.parse(changes), node, job_id, state)
        if (entry := await subjects.entry(owner)) is None:
            raise Missing("This task instance has no job.")
        ok, detail = await carry_out(subjects, await subjects.of(owner, entry), wish)
    except Exception as error:
        detail = str(getattr(error, "detail", error)) or detail
        raise
    finally:
        answer = {"ok": ok, "detail": Mask()(detail)}
        asked = {"action": action, "job_id": job_id, "node": node, "resources": redact(changes)}
        await asyncio.to_thread(_task.audit, owner, user.get_name(), asked | answer)
    return answer
