"""
Who may ask, from where, and about which jobs. Airflow checks nothing on a plugin's routes by itself.

Whoever may edit a DAG can write to its state store, so an entry alone proves nothing. The files on the site must agree.
"""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from urllib.parse import urlsplit

from airflow.sdk import conf
from fastapi import HTTPException, Request

from airflow_provider_batch._airflow.compat_server import (
    Connection,
    ConnectionDetails,
    DagAccessEntity,
    GetUserDep,
    get_auth_manager,
    requires_access_dag,
)
from airflow_provider_batch._model.key import Owner, is_key_of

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


class Viewer:
    """For an answer that is about many DAGs. Each takes the same rights as the tab of one of its tasks."""

    def __init__(self, request: Request, user: GetUserDep) -> None:
        self._request, self._user = request, user

    async def readable(self, dag_ids: Collection[str]) -> set[str]:
        """A job of no DAG is nobody's."""
        return await asyncio.to_thread(lambda: {each for each in dag_ids if each and self._may_read(each)})

    def _may_read(self, dag_id: str) -> bool:
        try:
            for entity in (DagAccessEntity.TASK_INSTANCE, DagAccessEntity.TASK_LOGS):
                requires_access_dag("GET", entity, dag_id)(self._request, self._user)
        except HTTPException:
            return False
        return True

    async def may_read_connection(self, conn_id: str) -> bool:
        def ask() -> bool:
            details = ConnectionDetails(conn_id=conn_id, team_name=Connection.get_team_name(conn_id))
            return get_auth_manager().is_authorized_connection(method="GET", details=details, user=self._user)

        return await asyncio.to_thread(ask)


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


class NotOwned(Exception):
    def __init__(self) -> None:
        super().__init__("The task's entry in the state store names a job that is not this task instance's.")


def check_key(key: str | None, owner: Owner) -> None:
    if not (key and is_key_of(key, owner)):
        raise NotOwned


def check_tree(tree_owner: Owner, owner: Owner) -> None:
    """A journal belongs to an array's task instance, or to the tasks of one ``JobTree`` in one run."""
    group, _, name = tree_owner.task_id.rpartition(".")
    ours = (owner.dag_id, owner.run_id, group_of(owner))
    is_sibling = name in ("start", "finish") and group and (tree_owner.dag_id, tree_owner.run_id, group) == ours
    if tree_owner != owner and not is_sibling:
        raise NotOwned


def group_of(owner: Owner) -> str:
    return owner.task_id.rpartition(".")[0]
