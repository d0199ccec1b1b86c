"""What Airflow learns about this provider at start-up. Every Airflow process runs this, so it imports little."""

from __future__ import annotations

from typing import Any

from airflow_provider_batch import __version__
from airflow_provider_batch._airflow.forms import connection_types

# Name, default and description.
_OPTIONS = (
    ("preload", True, "Load the provider's code when a scheduler or triggerer starts, not in each task's process."),
    ("triggerer_gc_freeze", False, "Call gc.freeze() when a triggerer starts, so that garbage collections are short."),
    ("page_connections", "", "The connections of the Batch jobs page, with commas. By default, all that it finds."),
)


def get_provider_info() -> dict[str, Any]:
    options = {
        name: {
            "description": text,
            "type": "boolean" if isinstance(default, bool) else "string",
            "default": str(default),
            "example": None,
            "version_added": None,
        }
        for name, default, text in _OPTIONS
    }
    return {
        "package-name": "airflow-provider-batch",
        "name": "Batch",
        "description": "Run work on Slurm, HTCondor and other batch schedulers",
        "versions": [__version__],
        "connection-types": connection_types(),
        "config": {"batch": {"description": "Options of airflow-provider-batch", "options": options}},
        "cli": ["airflow_provider_batch.cli.definition.get_cli_commands"],
        "extra-links": [f"airflow_provider_batch.links.batch.{name}" for name in ("BatchJobLink", "SiteJobLink")],
        "task-decorators": [
            {"name": name, "class-name": f"airflow_provider_batch.decorators.{name}.{name}_task"}
            for name in ("batch", "batch_array")
        ],
    }
