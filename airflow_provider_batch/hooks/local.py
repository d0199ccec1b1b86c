"""The hook of connection type ``batch_local``."""

from __future__ import annotations

from airflow_provider_batch.hooks.batch import BatchHook


class LocalHook(BatchHook):
    """``BatchHook`` for jobs on this machine, with no scheduler installed."""

    conn_type = "batch_local"
    hook_name = "Batch jobs on this machine"
