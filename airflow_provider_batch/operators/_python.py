"""What the tasks that run Python functions have in common."""

from __future__ import annotations

import os
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

from airflow.sdk import conf

if TYPE_CHECKING:
    from collections.abc import Callable

    from airflow_provider_batch._staging.python.shipment import Shipment
    from airflow_provider_batch.operators._job import BaseJobOperator


def shipment_of(task: BaseJobOperator, function: Callable[..., Any], *, is_root: bool = False) -> Shipment:
    """A package that ``inputs`` brings for ``PYTHONPATH`` has its data files, and a second copy would hide it."""
    from glob import glob

    from airflow_provider_batch._staging.python.shipment import Shipment

    folders = [task.dag.folder, *filter(None, [conf.get("core", "plugins_folder", fallback=None)])]
    by_hand = task.inputs or () if "PYTHONPATH" in f"{task.env} {task.setup}" else ()
    left_out = [found for each in by_hand for found in glob(os.path.join(task.dag.folder, each), recursive=True)]
    shipment = Shipment(function, folders, left_out, is_root=is_root)
    for warning in shipment.warnings:
        task.log.warning("%s", warning)
    return shipment


def for_xcom(value: Any) -> Any:
    """Tags give way to Python's values where an XCom keeps those as they are. A pickle stays a reference."""
    import pendulum

    from airflow_provider_batch._runtime.batch_runtime.values import STORABLE, decode

    # An XCom has these two as a float of seconds, and takes a bare offset only as pendulum's.
    def moment(given: Any) -> datetime:
        read: datetime = STORABLE["datetime"](given)
        if isinstance(read.tzinfo, timezone) and (offset := read.utcoffset()):
            read = read.replace(tzinfo=pendulum.FixedTimezone(int(offset.total_seconds())))
        if datetime.fromtimestamp(read.timestamp(), read.tzinfo).isoformat() != given[0]:
            raise ValueError
        return read

    def span(given: Any) -> timedelta:
        read: timedelta = STORABLE["timedelta"](given)
        if timedelta(seconds=read.total_seconds()) != read:
            raise ValueError
        return read

    return decode(value, {**STORABLE, "datetime": moment, "timedelta": span})
