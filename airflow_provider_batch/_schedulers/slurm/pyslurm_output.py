"""Reading the jobs that pyslurm returns. Pure."""

from __future__ import annotations

import math
from dataclasses import replace
from datetime import timedelta
from typing import Any

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._schedulers.slurm import hosts, native
from airflow_provider_batch._schedulers.slurm.record import Record, Step


def queue_record(job: Any) -> Record:
    record = _record(job, job.allocated_nodes)
    requested = Resources(
        cpus=job.cpus_per_task,
        disk=job.temporary_disk_per_node,
        priority=-(job.nice or 0),
        sites=hosts.split(job.required_nodes or "") or None,
        exclude_sites=hosts.split(job.excluded_nodes or "") or None,
    )
    return replace(
        record,
        reason=job.state_reason or "",
        restarts=job.requeue_count,
        elapsed=job.run_time,
        batch_host=job.batch_host or "",
        requested=requested.over(record.requested),
        stdout=native.as_pattern(job.standard_output, record.job_id),
        stderr=native.as_pattern(job.standard_error, record.job_id),
    )


def accounting_record(job: Any) -> Record:
    record = _record(job, None if job.nodelist == "None assigned" else job.nodelist)
    return replace(
        record,
        state=f"CANCELLED by {job.cancelled_by}" if job.state == "CANCELLED" and job.cancelled_by else job.state,
        elapsed=job.elapsed_time or 0,
        cpu_time=job.stats.total_cpu_time,
        submit_line=job.submit_command or "",
        steps=[Step(step.state, step.stats.max_resident_memory) for step in job.steps.values()],
    )


def _record(job: Any, nodes: str | None) -> Record:
    """What the controller's and the database's jobs have under the same names."""
    derived = job.derived_exit_code, job.derived_exit_code_signal
    return Record(
        job_id=native.array_job_id(job.id, job.array_id, job.array_task_id or 0, job.array_tasks_waiting),
        raw_id=str(job.id),
        state=job.state,
        exit_code=job.exit_code,
        signal=job.exit_code_signal,
        derived_exit=f"{derived[0]}:{derived[1]}" if any(derived) else "",
        submitted=job.submit_time,
        started=job.start_time,
        ended=job.end_time,
        nodes=nodes or "",
        requested=Resources(
            cpus=job.cpus,
            memory=math.ceil(job.memory / (job.num_nodes or 1)) if job.memory else None,
            nodes=job.num_nodes,
            walltime=timedelta(minutes=job.time_limit) if isinstance(job.time_limit, int) else None,
            partition=job.partition,
            account=job.account,
        ),
        name=job.name or "",
        user=job.user_name or "",
        comment=job.comment or "",
        cwd=job.working_directory or "",
    )
