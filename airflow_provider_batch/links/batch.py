"""Links from a task instance to our view of its job, and to the site's own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow.sdk import BaseOperatorLink, conf

from airflow_provider_batch._airflow import compat
from airflow_provider_batch._airflow.defaults import LOCAL_CONN_ID
from airflow_provider_batch._model.errors import InvalidInput

if TYPE_CHECKING:
    from airflow_provider_batch._model.settings import Settings

VIEW_NAME = "Batch job"
VIEW_ROUTE = "batch-job"


def task_instance_path(dag_id: str, run_id: str, task_id: str, map_index: int | None = -1) -> str:
    """Of a task instance's page, below the root of Airflow's UI."""
    dag, run, task = (quote(name, safe="") for name in (dag_id, run_id, task_id))
    mapped = f"/mapped/{map_index}" if map_index is not None and map_index >= 0 else ""
    return f"dags/{dag}/runs/{run}/tasks/{task}{mapped}"


def site_page(template: str, job_id: str) -> str:
    """Fill in a connection's ``job_url``."""
    return template.replace("{job_id}", quote(job_id, safe=""))


class BatchJobLink(BaseOperatorLink):
    """Opens the task instance's "Batch job" tab."""

    name = VIEW_NAME

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        root = (conf.get("api", "base_url", fallback="") or "").rstrip("/")
        page = task_instance_path(ti_key.dag_id, ti_key.run_id, ti_key.task_id, ti_key.map_index)
        return f"{root}/{page}/plugin/{VIEW_ROUTE}"


class SiteJobLink(BaseOperatorLink):
    """Opens the page that the connection's ``job_url`` names. Airflow hides a link that is empty."""

    name = "Job page at the site"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        try:
            template = None if operator.conn_id == LOCAL_CONN_ID else _settings(operator).job_url
        except InvalidInput:  # the task has said so already
            return ""
        if not template:
            return ""
        names = {name: getattr(ti_key, name) for name in ("dag_id", "run_id", "task_id", "map_index")}
        job = compat.XCom.get_one(key="job", **names)
        return site_page(template, job["job_id"]) if job and job["job_id"] else ""


def _settings(operator: Any) -> Settings:
    from airflow_provider_batch._airflow.connections import load_settings

    # A task that has just run has them, which saves a call to Airflow's API.
    return getattr(operator, "_settings", None) or load_settings(operator.conn_id)
