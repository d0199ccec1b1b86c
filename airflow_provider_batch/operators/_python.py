"""What the tasks that run Python functions have in common."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from typing import Any

from airflow.sdk import BaseOperator, conf


def folders_of(task: BaseOperator) -> list[str]:
    """Where the user's own modules are."""
    return [task.dag.folder, *filter(None, [conf.get("core", "plugins_folder", fallback=None)])]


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
