"""The hook of connection type ``htcondor``."""

from __future__ import annotations

from airflow_provider_batch.hooks.batch import BatchHook


class HTCondorHook(BatchHook):
    """``BatchHook`` for HTCondor."""

    default_conn_name = "htcondor_default"
    conn_type = "htcondor"
    hook_name = "HTCondor"
