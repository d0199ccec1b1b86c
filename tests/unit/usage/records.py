"""Lines of a usage record, for jobs that never ran."""

import secrets
import time
from datetime import timedelta

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Usage
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._model.usage_record import Ending, Heading, figures, lines


def line(dag_id="dag", task_id="task", *, hours=1, busy=None, peak=None, jobs=1, asked=None, **about):
    """``busy`` is in CPUs and ``peak`` in MiB. ``about`` has ``at``, ``token``, and fields of the heading."""
    wall, asked = timedelta(hours=hours), Resources.parse(asked or {})
    usage = Usage(busy and busy * wall, peak and peak * MIB, wall, timedelta(seconds=about.pop("waited", 30)))
    at, token = int(about.pop("at", time.time())), about.pop("token", secrets.token_hex(6))
    about = {"deployment": "_", "conn_type": "batch_local", "ending": Ending.SUCCEEDED} | about
    heading = Heading(dag_id=dag_id, task_id=task_id, requested=asked, cpus=(asked.cpus or 1) * asked.tasks, **about)
    return b"".join(lines(at, token, heading, [figures(f"7_{index}", usage) for index in range(jobs)]))


def write(work_dir, *written, name="host"):
    day = work_dir / "usage" / time.strftime("%Y-%m-%d", time.gmtime())
    day.mkdir(parents=True, exist_ok=True)
    with (day / name).open("ab") as file:
        file.writelines(written)
