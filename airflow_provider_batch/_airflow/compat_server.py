"""What the API server and ``airflow batch`` need of Airflow beyond its public interface. See ``compat``."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from airflow_provider_batch._airflow.compat import on_first_use

if TYPE_CHECKING:
    from airflow.api_fastapi.app import get_auth_manager
    from airflow.api_fastapi.auth.managers.models.resource_details import ConnectionDetails, DagAccessEntity
    from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
    from airflow.cli.cli_config import ARG_OUTPUT, ActionCommand, Arg, GroupCommand, lazy_load_command, positive_int
    from airflow.cli.simple_table import AirflowConsole
    from airflow.cli.utils import redirect_stdout_log_handlers_to_stderr
    from airflow.models import Connection, DagModel, DagRun, Log, TaskInstance, Variable
    from airflow.models.asset import AssetDagRunQueue, AssetEvent, AssetPartitionDagRun, PartitionedAssetKeyLog
    from airflow.models.dagcode import DagCode
    from airflow.models.renderedtifields import RenderedTaskInstanceFields
    from airflow.models.xcom import XComModel
    from airflow.sdk._shared.secrets_masker import mask_secret, redact, should_hide_value_for_key
    from airflow.sdk.bases.xcom import BaseXCom
    from airflow.sdk.execution_time.context import _get_worker_state_store_backend, _unwrap_external_ref
    from airflow.sdk.execution_time.xcom import resolve_xcom_backend
    from airflow.state import TaskScope, get_state_backend
    from airflow.utils.session import create_session
    from airflow.utils.state import State
    from airflow.utils.types import DagRunType
else:
    __getattr__ = on_first_use(
        {
            "airflow.api_fastapi.app": ("get_auth_manager",),
            "airflow.api_fastapi.auth.managers.models.resource_details": ("ConnectionDetails", "DagAccessEntity"),
            "airflow.api_fastapi.core_api.security": ("GetUserDep", "requires_access_dag"),
            "airflow.cli.cli_config": (
                *("ARG_OUTPUT", "ActionCommand", "Arg", "GroupCommand", "lazy_load_command", "positive_int"),
            ),
            "airflow.cli.simple_table": ("AirflowConsole",),
            "airflow.cli.utils": ("redirect_stdout_log_handlers_to_stderr",),
            "airflow.models": ("Connection", "DagModel", "DagRun", "Log", "TaskInstance", "Variable"),
            "airflow.models.asset": (
                "AssetDagRunQueue",
                "AssetEvent",
                "AssetPartitionDagRun",
                "PartitionedAssetKeyLog",
            ),
            "airflow.models.dagcode": ("DagCode",),
            "airflow.models.renderedtifields": ("RenderedTaskInstanceFields",),
            "airflow.models.xcom": ("XComModel",),
            "airflow.sdk._shared.secrets_masker": ("mask_secret", "redact", "should_hide_value_for_key"),
            "airflow.sdk.bases.xcom": ("BaseXCom",),
            "airflow.sdk.execution_time.context": ("_get_worker_state_store_backend", "_unwrap_external_ref"),
            "airflow.sdk.execution_time.xcom": ("resolve_xcom_backend",),
            "airflow.state": ("TaskScope", "get_state_backend"),
            "airflow.utils.session": ("create_session",),
            "airflow.utils.state": ("State",),
            "airflow.utils.types": ("DagRunType",),
        }
    )

_PROCESS_CONTEXT = "_AIRFLOW_PROCESS_CONTEXT"


@contextmanager
def stored_connections() -> Iterator[None]:
    """Airflow's SDK looks for connections in the database only in a process that is marked as a server."""
    if _PROCESS_CONTEXT in os.environ:
        yield
        return
    os.environ[_PROCESS_CONTEXT] = "server"
    try:
        yield
    finally:
        del os.environ[_PROCESS_CONTEXT]
