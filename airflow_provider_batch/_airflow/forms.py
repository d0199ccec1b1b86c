"""The connection forms in Airflow's UI. A test keeps them in step with ``Settings``."""

from __future__ import annotations

from typing import Any

# Extra, label, type and help.
_Field = tuple[str, str, str, str]

_EVERY_TYPE: list[_Field] = [
    ("work_dir", "Work directory", "string", "Holds the job directories. Default: ~/.airflow-batch"),
    ("deployment", "Deployment", "string", "This Airflow's name in job tags. `airflow batch reap` needs it."),
    ("defaults", "Defaults", "object", 'Resources and options for jobs that name none, such as {"account": "lab"}'),
    ("limits", "Limits", "object", 'Larger requests are cut to these, such as {"memory": "64G"}'),
    ("container_command", "Container command", "string", "Runs a job's `container`. Default: apptainer exec"),
    ("poll_interval", "Poll interval", "number", "Least seconds between status queries. Default: 5"),
    ("file_wait", "File wait", "number", "Seconds that an ended job's files may take to show up. Default: 120"),
    ("log_limit", "Log limit", "string", "How much of a job's output is copied to the task log. Default: 1M"),
]
_CLUSTER: list[_Field] = [
    ("client", "Client", "string", "How the scheduler is reached. Default: cli"),
    ("key_file", "SSH key file", "string", "Path of a private key on the Airflow hosts"),
    ("private_key", "SSH private key", "secret lines", "The key itself, in place of a file"),
    ("known_hosts", "Known hosts", "string", "Path of a known_hosts file, or the host's line from one"),
    ("ssh_options", "SSH options", "string", "ssh_config options, such as ProxyJump=gateway"),
    ("ssh_conn_id", "SSH connection", "string", "Use the host and credentials of this SSH connection"),
    ("login_setup", "Login set-up", "string", "Shell lines to run before each scheduler command"),
    ("job_url", "Job page URL", "string", "The site's own page for a job, with {job_id} in it. Tasks link to it."),
    ("submit_retry_intervals", "Submit retries", "string", "Seconds after each refusal. Default: 5, 30, 120, 300"),
    ("max_starts", "Most starts", "integer", "A job that is restarted more often is ended. Default: 20"),
]
_TOKEN: list[_Field] = [
    ("token", "Token", "secret", "A Slurm JWT or an HTCondor IDTOKEN"),
    ("token_command", "Token command", "string", "Shell lines on the submit host that print a new token"),
]
_SLURM: list[_Field] = [
    ("rest_url", "REST URL", "string", "Where slurmrestd listens, for the client `rest`"),
    ("memory_per_cpu", "Memory per CPU", "boolean", "The site wants --mem-per-cpu, not --mem"),
]
_HTCONDOR: list[_Field] = [
    ("pool", "Pool", "string", "The collector, as host or host:port"),
    ("schedd", "Schedd", "string", "The schedd's name"),
    ("file_transfer", "File transfer", "boolean", "The pool's machines cannot see work_dir, so jobs take it along"),
    ("spool", "Spool", "boolean", "The schedd cannot see work_dir. Needs the client `bindings`."),
    ("x509_proxy", "X.509 proxy", "string", "Path on the submit host of the proxy that jobs are given"),
    ("proxy_command", "Proxy command", "string", "Shell lines there that write a new proxy to $X509_USER_PROXY"),
    ("site_attribute", "Site attribute", "string", "The machine attribute that `sites` matches. Default: Machine"),
]
_LOCAL: list[_Field] = [
    ("slots", "CPU slots", "integer", "How many CPUs jobs may use at once. Default: all"),
]

_SCHEMAS: dict[str, dict[str, Any]] = {
    "secret": {"type": ["string", "null"], "format": "password"},
    "secret lines": {"type": ["string", "null"], "format": "multiline"},
}


def connection_types() -> list[dict[str, Any]]:
    login = ["host", "port", "login", "password"]
    return [
        _form("slurm", "Slurm", "slurm.SlurmHook", _EVERY_TYPE + _CLUSTER + _TOKEN + _SLURM),
        _form("htcondor", "HTCondor", "htcondor.HTCondorHook", _EVERY_TYPE + _CLUSTER + _TOKEN + _HTCONDOR),
        _form("batch_local", "Batch jobs on this machine", "local.LocalHook", _EVERY_TYPE + _LOCAL, hidden=login),
    ]


def _form(
    conn_type: str, title: str, hook: str, fields: list[_Field], hidden: list[str] | None = None
) -> dict[str, Any]:
    return {
        "connection-type": conn_type,
        "hook-name": title,
        "hook-class-name": f"airflow_provider_batch.hooks.{hook}",
        "conn-fields": {
            name: {"label": label, "description": text, "schema": _SCHEMAS.get(kind, {"type": [kind, "null"]})}
            for name, label, kind, text in fields
        },
        "ui-field-behaviour": {
            "hidden-fields": ["schema", *(hidden or [])],
            "relabeling": {"host": "SSH login node", "port": "SSH port", "password": "Password or key passphrase"},
            "placeholders": {"host": "Empty if Airflow runs on the submit host"},
        },
    }
