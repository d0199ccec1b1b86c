"""Which of a job's values are secrets. Airflow masks one only in the process that fetched it."""

from __future__ import annotations

import json

from airflow_provider_batch._airflow import compat
from airflow_provider_batch._model.secrets import written_forms


def secrets_in(*given: object) -> tuple[str, ...]:
    """Those that Airflow masks in this process, and that occur in the JSON values ``given``."""
    known = compat.masked_secrets()
    text = json.dumps(given) if known else ""
    return tuple(sorted(each for each in known if any(json.dumps(form)[1:-1] in text for form in written_forms(each))))
