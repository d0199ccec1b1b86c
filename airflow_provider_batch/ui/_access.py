"""Who may ask, and from where. Airflow checks nothing on a plugin's routes by itself."""

from __future__ import annotations

from urllib.parse import urlsplit

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.configuration import conf
from fastapi import HTTPException, Request

ACTION_HEADER = "X-Batch-Action"
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'self'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

# Each takes the DAG from the path. A job's output is as private as its task's log.
require_task_reader = requires_access_dag("GET", DagAccessEntity.TASK_INSTANCE)
require_log_reader = requires_access_dag("GET", DagAccessEntity.TASK_LOGS)
require_editor = requires_access_dag("PUT", DagAccessEntity.TASK_INSTANCE)


def is_editor(request: Request, user: GetUserDep) -> bool:
    try:
        require_editor(request, user)
    except HTTPException:
        return False
    return True


async def require_same_origin(request: Request) -> None:
    """A browser sends Airflow's cookie along with some requests that other sites make."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site is not None:
        is_ours = site in ("same-origin", "none")
    else:  # over plain HTTP, browsers send only Origin
        hosts = {request.headers.get("Host"), urlsplit(conf.get("api", "base_url", fallback="") or "").netloc}
        is_ours = origin is None or origin.partition("://")[2] in hosts - {""}
    if not is_ours:
        raise HTTPException(403, "Requests from other sites are refused.")
    if request.method != "GET" and ACTION_HEADER not in request.headers:  # no form can set it
        raise HTTPException(403, f"An action needs the header {ACTION_HEADER}.")
