"""The page's routes. They name no DAG, so each answer is cut down to the DAGs that its viewer may read."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Response
from fastapi.responses import JSONResponse

from airflow_provider_batch._admin.usage import Entry
from airflow_provider_batch.ui import _access
from airflow_provider_batch.ui._access import Viewer
from airflow_provider_batch.ui._app import explain_and_add_headers
from airflow_provider_batch.ui._masking import Mask
from airflow_provider_batch.ui._overview import hours, live
from airflow_provider_batch.ui._overview.clusters import LOAD_SECONDS, PATIENCE_SECONDS, Answer, Cluster, Clusters
from airflow_provider_batch.ui._overview.months import Month
from airflow_provider_batch.ui._static import static_file

# With no DAG in the path, Airflow asks whether the user may read any.
app = FastAPI(openapi_url=None, dependencies=[Depends(_access.require_task_reader)])
app.middleware("http")(explain_and_add_headers)
_shared: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Clusters] = weakref.WeakKeyDictionary()


async def _clusters() -> list[Cluster]:
    return await _shared.setdefault(asyncio.get_running_loop(), Clusters()).all()


async def _month(month: str | None = None) -> Month:
    offered = Month.offered()
    if month is not None and month not in offered:
        raise HTTPException(422, f"month must be one of {', '.join(offered)}.")
    return offered[month or next(iter(offered))]


ClustersDep = Annotated[list[Cluster], Depends(_clusters)]
MonthDep = Annotated[Month, Depends(_month)]
ViewerDep = Annotated[Viewer, Depends(Viewer)]
_FROM_OUR_PAGE = [Depends(_access.require_same_origin)]


@app.get("/view")
def view() -> Response:
    return static_file("overview/page.html")


@app.get("/static/{name:path}")
def static(name: str) -> Response:
    return static_file(name)


@app.get("/jobs", dependencies=_FROM_OUR_PAGE)
async def jobs(viewer: ViewerDep, clusters: ClustersDep) -> JSONResponse:
    answers = await asyncio.gather(*(cluster.queue() for cluster in clusters))
    readable = await viewer.readable({each.dag_id for answer in answers for each in answer.value or ()})
    shown, seen = [], set()
    for cluster, answer in zip(clusters, answers, strict=True):
        own = [each for each in answer.value or () if each.dag_id in readable and each.key not in seen]
        seen |= {each.key for each in own}  # two connections may lead to one queue
        if own or (answer.value is not None and await viewer.may_read_connection(cluster.conn_id)):
            shown.append({"conn_id": cluster.conn_id, "title": cluster.title, **live.summary(own)})
    return JSONResponse({"clusters": shown, "missing": await _missing(viewer, clusters, answers)})


@app.get("/usage", dependencies=_FROM_OUR_PAGE)
async def usage(
    viewer: ViewerDep, clusters: ClustersDep, month: MonthDep, by: Literal["dag", "task"] = "task"
) -> JSONResponse:
    entries, notes = await _entries(viewer, clusters, month, PATIENCE_SECONDS)
    page = await asyncio.to_thread(hours.page, entries, month, by)
    return JSONResponse({"month": month.name, "months": [*Month.offered()], "by": by, **page, **notes})


@app.get("/usage.csv", dependencies=_FROM_OUR_PAGE)
async def usage_csv(
    viewer: ViewerDep, clusters: ClustersDep, month: MonthDep, by: Literal["dag", "task", "day"] = "task"
) -> Response:
    entries, notes = await _entries(viewer, clusters, month, LOAD_SECONDS)
    name = f"batch-usage-{month.name}-by-{by}{'-incomplete' if notes['missing'] else ''}.csv"
    text = await asyncio.to_thread(hours.as_csv, entries, by)
    return Response(text, media_type="text/csv", headers={"Content-Disposition": f'attachment; filename="{name}"'})


async def _entries(
    viewer: Viewer, clusters: Sequence[Cluster], month: Month, patience: float
) -> tuple[list[Entry], dict[str, Any]]:
    """With what to say of the parts that are not among them."""
    answers = await asyncio.gather(*(cluster.record(month, patience) for cluster in clusters))
    records = {answer.value.source: answer.value for answer in answers if answer.value}.values()
    readable = await viewer.readable({each.heading.dag_id for record in records for each in record.entries})
    entries = [each for record in records for each in record.entries if each.heading.dag_id in readable]
    warnings = [warning for record in records for warning in record.warnings]
    return entries, {"missing": await _missing(viewer, clusters, answers), "warnings": warnings}


async def _missing(viewer: Viewer, clusters: Sequence[Cluster], answers: Sequence[Answer[Any]]) -> list[dict[str, Any]]:
    """The connections with no answer. Their names and errors are for those who may read them."""
    missing = []
    for cluster, answer in zip(clusters, answers, strict=True):
        if answer.value is None:
            details = {"conn_id": cluster.conn_id, "problem": Mask()(answer.problem)}
            may_know = await viewer.may_read_connection(cluster.conn_id)
            missing.append({"is_awaited": not answer.problem, **(details if may_know else {})})
    return missing
