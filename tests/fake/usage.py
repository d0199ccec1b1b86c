"""The usage record, beside what the fake cluster knows to have run."""

import pytest

from airflow_provider_batch._admin.usage import Reader
from airflow_provider_batch._admin.usage_rows import rows


def recorded(work_dir, conn_type="slurm"):
    """The rows by task."""
    reader = Reader(None, conn_type, since=0)
    for path in sorted(work_dir.glob("usage/*/*")):
        reader.take(path.read_bytes())
    record = reader.record()
    assert record.warnings == []
    return rows(record.entries, "task")


def miscounts(world, *, in_pilots=False):
    """By column, what the record says and what is true, where those differ."""
    started = [job for job in world.cluster.jobs if job.status.starts]
    truth = {
        "jobs": sum(map(len, world.nodes.starts.values())) if in_pilots else len(started),
        "cpu_hours": sum((job.ended_at - job.started_at) * (job.status.requested.cpus or 1) for job in started) / 3600,
    }
    [row] = recorded(world.work_dir)
    assert (row["dag_id"], row["task_id"]) == ("dag", "task")
    return {name: (row[name], value) for name, value in truth.items() if row[name] != pytest.approx(value, abs=1e-5)}
