"""Sends our metrics wherever Airflow's ``[metrics]`` section sends its own."""

from __future__ import annotations

from airflow.sdk.observability import stats

from airflow_provider_batch._supervision.metrics import Metrics
from airflow_provider_batch._supervision.site import Site


def with_metrics(site: Site) -> Site:
    site.shared(Metrics).sink = stats
    return site
