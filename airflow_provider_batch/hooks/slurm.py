"""The hook of connection type ``slurm``."""

from __future__ import annotations

from airflow_provider_batch.hooks.batch import BatchHook


class SlurmHook(BatchHook):
    """``BatchHook`` for Slurm."""

    default_conn_name = "slurm_default"
    conn_type = "slurm"
    hook_name = "Slurm"
