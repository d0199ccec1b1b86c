"""A month of the usage record as the page's chart, its tables and its CSV. Pure."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from typing import Any

from airflow_provider_batch._admin.usage import Entry
from airflow_provider_batch._admin.usage_rows import fit, grouped, rows, totals
from airflow_provider_batch._model.resources import format_amount
from airflow_provider_batch._model.units import format_duration, format_size
from airflow_provider_batch.ui._overview.months import Month

_MEASURES = ("cpu_hours", "gpu_hours")
_MOST_SERIES, _MOST_ROWS = 5, 500
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def page(entries: Sequence[Entry], month: Month, by: str) -> dict[str, Any]:
    listed = rows(entries, by)
    return {
        "days": month.days,
        "totals": totals(entries),
        "rows": listed[:_MOST_ROWS],
        "rows_left_out": max(0, len(listed) - _MOST_ROWS),
        "chart": {measure: _series(entries, listed, month, by, measure) for measure in _MEASURES},
        "oversized": _oversized(entries)[:_MOST_ROWS],
    }


def _series(
    entries: Sequence[Entry], listed: Sequence[dict[str, Any]], month: Month, by: str, measure: str
) -> list[dict[str, Any]]:
    """The hours of each day, for the largest users and then, with no name, for all others together."""
    groups = grouped(entries, by)
    users = sorted((row for row in listed if row[measure]), key=lambda row: -row[measure])
    names = [("", row["dag_id"], row["task_id"]) for row in users]
    parts = [(name, groups[name]) for name in names[:_MOST_SERIES]]
    if others := [each for name in names[_MOST_SERIES:] for each in groups[name]]:
        parts.append((("", "", ""), others))
    series = []
    for (_, dag_id, task_id), own in parts:
        daily = {row["day"]: row[measure] for row in rows(own, "day")}
        series.append({"dag_id": dag_id, "task_id": task_id, "hours": [daily.get(day, 0) for day in month.days]})
    return series


def _oversized(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """The tasks that could ask for less. Those with the most CPU hours come first."""
    found = []
    for (_, dag_id, task_id), own in sorted(grouped(entries, "task").items()):
        fitted = fit(own)
        asked, used = fitted.asked, fitted.used
        if lower := [name for name in fitted.arguments() if getattr(fitted.better, name) < getattr(asked, name)]:
            assert used.wall_time is not None and used.cpu_time is not None
            most = {
                "cpus": f"{used.cpu_time / used.wall_time / asked.tasks:.1f}" if used.wall_time else "",
                "memory": format_size(used.peak_memory or 0),
                "walltime": format_duration(used.wall_time),
            }
            amounts = [
                {"name": name, "asked": format_amount(name, getattr(asked, name)), "used": most[name]} for name in lower
            ]
            write = ", ".join(fitted.arguments()[name] for name in lower)
            found.append({"dag_id": dag_id, "task_id": task_id, **totals(own), "amounts": amounts, "write": write})
    return sorted(found, key=lambda task: -task["cpu_hours"])


def as_csv(entries: Sequence[Entry], by: str) -> str:
    text = io.StringIO()
    # With every text in quotes, a spreadsheet that splits at semicolons starts no new cell inside a name.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    columns = [*(["day"] if by == "day" else []), "dag_id", "task_id", *totals([]), "suggested_request"]
    writer.writerow(columns)
    writer.writerows([_inert(row[name]) for name in columns] for row in rows(entries, by))
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet shows what follows an apostrophe, and does not evaluate it."""
    is_formula = isinstance(value, str) and (
        value.startswith(_STARTS_A_FORMULA) or value.lstrip().startswith(_STARTS_A_FORMULA)
    )
    return f"'{value}" if is_formula else value
