"""All that lies under ``/batch``."""

from __future__ import annotations

from starlette.routing import Mount, Router

from airflow_provider_batch.ui import _app
from airflow_provider_batch.ui._overview import app as _overview

# As in Airflow's own API, ~ stands for all DAGs. No DAG can have that id.
router = Router([Mount("/~", _overview.app), Mount("", _app.app)])
