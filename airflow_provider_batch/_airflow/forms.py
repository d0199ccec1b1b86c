"""The connection forms in Airflow's UI. The contract tests keep them in step with each type's ``Settings``."""

from __future__ import annotations

import logging
from typing import Any

from airflow_provider_batch._model import conn_types
from airflow_provider_batch._model.conn_types import ConnectionType, Extra

_EVERY_TYPE = [
    Extra("work_dir", "Work directory", "string", "Holds the job directories. Default: ~/.airflow-batch"),
    Extra("deployment", "Deployment", "string", "This Airflow's name in job tags. `airflow batch reap` needs it."),
    Extra(
        "defaults", "Defaults", "object", 'Resources and options for jobs that name none, such as {"account": "lab"}'
    ),
    Extra("limits", "Limits", "object", 'Larger requests are cut to these, such as {"memory": "64G"}'),
    Extra("container_command", "Container command", "string", "Runs a job's `container`. Default: apptainer exec"),
    Extra("poll_interval", "Poll interval", "number", "Least seconds between status queries. Default: 5"),
    Extra("file_wait", "File wait", "number", "Seconds that an ended job's files may take to show up. Default: 120"),
    Extra("log_limit", "Log limit", "string", "How much of a job's output is copied to the task log. Default: 1M"),
]
_REMOTE = [
    Extra("key_file", "SSH key file", "string", "Path of a private key on the Airflow hosts"),
    Extra("private_key", "SSH private key", "secret lines", "The key itself, in place of a file"),
    Extra("known_hosts", "Known hosts", "string", "Path of a known_hosts file, or the host's line from one"),
    Extra("ssh_options", "SSH options", "string", "ssh_config options, such as ProxyJump=gateway"),
    Extra("ssh_conn_id", "SSH connection", "string", "Use the host and credentials of this SSH connection"),
    Extra("login_setup", "Login set-up", "string", "Shell lines to run before each scheduler command"),
    Extra("job_url", "Job page URL", "string", "The site's own page for a job, with {job_id} in it. Tasks link to it."),
    Extra("submit_retry_intervals", "Submit retries", "string", "Seconds after each refusal. Default: 5, 30, 120, 300"),
    Extra("max_starts", "Most starts", "integer", "A job that is restarted more often is ended. Default: 20"),
]
_SCHEMAS: dict[str, dict[str, Any]] = {
    "secret": {"type": ["string", "null"], "format": "password"},
    "secret lines": {"type": ["string", "null"], "format": "multiline"},
}


def connection_types() -> list[dict[str, Any]]:
    return [
        _form(name, declared) for name, declared in conn_types.working(warn=logging.getLogger(__name__).warning).items()
    ]


def _form(conn_type: str, declared: ConnectionType) -> dict[str, Any]:
    fields = [*_EVERY_TYPE, *(_REMOTE if declared.is_remote else ()), *declared.extras]
    return {
        "connection-type": conn_type,
        "hook-name": declared.title,
        "hook-class-name": declared.hook or f"airflow_provider_batch.hooks._by_type.{conn_type}",
        "conn-fields": {
            name: {"label": label, "description": text, "schema": _SCHEMAS.get(kind, {"type": [kind, "null"]})}
            for name, label, kind, text in fields
        },
        "ui-field-behaviour": {
            "hidden-fields": ["schema", *(() if declared.is_remote else ("host", "port", "login", "password"))],
            "relabeling": {"host": "SSH login node", "port": "SSH port", "password": "Password or key passphrase"},
            "placeholders": {"host": "Empty if Airflow runs on the submit host"},
        },
    }
