"""Connections that lead to a ``FakeCluster``."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from importlib.metadata import EntryPoint
from typing import Any
from unittest.mock import patch

from airflow_provider_batch._airflow.defaults import LOCAL_CONN_ID
from airflow_provider_batch._model import conn_types
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._transport.base import Transport
from airflow_provider_batch.testing._cluster import FakeCluster
from airflow_provider_batch.testing._processes import RealNodes
from airflow_provider_batch.testing._scheduler import FakeScheduler

CONNECTION_TYPE = conn_types.ConnectionType("Fake", f"{__name__}:connect", is_remote=False)
_clusters: list[FakeCluster] = []


def connect(settings: Settings, transport: Transport) -> FakeScheduler:
    return FakeScheduler(settings, transport, _clusters[-1])


@contextlib.contextmanager
def fake_cluster(*conn_ids: str, **extra: Any) -> Iterator[FakeCluster]:
    """
    For a block, these connections lead to one new ``FakeCluster``, whatever they led to before.

    Jobs really run, on this machine and at once, however much they ask for. At the end of the block those that still
    run are killed, and their files are deleted. It holds for this process only, and blocks cannot be nested.

    :param conn_ids: by default ``batch_local``, which a task without ``conn_id`` uses
    :param extra: the connections' extras, such as ``limits``. With a ``work_dir``, the files are kept.
    """
    if _clusters:
        raise RuntimeError("fake_cluster is in use already. Give one call all the connection ids.")
    cluster, entry = FakeCluster(RealNodes()), EntryPoint("fake", f"{__name__}:CONNECTION_TYPE", conn_types.GROUP)
    with tempfile.TemporaryDirectory(prefix="fake-cluster-") as work_dir:
        extra = {"work_dir": work_dir, "poll_interval": 0.1, **extra}
        connection = json.dumps({"conn_type": entry.name, "extra": extra}, default=os.fspath)
        variables = {f"AIRFLOW_CONN_{conn_id.upper()}": connection for conn_id in conn_ids or [LOCAL_CONN_ID]}
        with patch.dict(conn_types.installed(), {entry.name: [entry]}), patch.dict(os.environ, variables):
            _clusters.append(cluster)
            try:
                yield cluster
            finally:
                _clusters.clear()
                for job in reversed(list(cluster.unfinished.values())):  # those that wait go first, and never start
                    cluster.cancel(job)
