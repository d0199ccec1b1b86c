"""The Airflow plugin. Every Airflow process loads it, so it imports only what that process will use."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from airflow.sdk.plugins_manager import AirflowPlugin

from airflow_provider_batch._airflow.preloading import preload_for
from airflow_provider_batch.links.batch import VIEW_NAME, VIEW_ROUTE

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

# The UI resolves these against its own root, so they hold behind a proxy too.
_VIEW = "batch/{DAG_ID}/view?run_id={RUN_ID}&task_id={TASK_ID}&map_index={MAP_INDEX}"
_PAGE = "batch/~/view"


class _AppOnFirstRequest:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from airflow_provider_batch.ui._routes import router

        await router(scope, receive, send)


class BatchPlugin(AirflowPlugin):
    name = "batch"
    fastapi_apps = [{"name": VIEW_NAME, "app": _AppOnFirstRequest(), "url_prefix": "/batch"}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {"name": VIEW_NAME, "href": _VIEW, "destination": "task_instance", "url_route": VIEW_ROUTE},
        {"name": "Batch jobs", "href": _PAGE, "destination": "nav", "category": "browse", "url_route": "batch-jobs"},
    ]


preload_for(sys.argv)
