"""Parsers for what the command-line tools print."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._schedulers.htcondor.ads import Ad

# -json leaves expressions such as RequestMemory unevaluated, and -af separates values by what a reason may contain.
_START, _SEPARATOR, _END = "\x02", "\x1f", "\x03"
_RECORD = re.compile(f"{_START}([^{_START}{_END}]*)({_END}?)")
_CONSTANTS = {"true": True, "false": False, "undefined": None}
_RANGE = re.compile(r"^(\d+)\.(\d+) - \1\.(\d+)\s*$", re.MULTILINE)
_SENTENCE = re.compile(r"^(\d+) job\(s\) submitted to cluster (\d+)\.\s*$", re.MULTILINE)
_DONE = "1"


def format_arguments(attributes: Sequence[str]) -> list[str]:
    """Make ``condor_q`` and ``condor_history`` print what ``parse_ads`` reads."""
    formats = [f"%V{_SEPARATOR}"] * (len(attributes) - 1) + [f"%V{_END}\\n"]
    formats[0] = _START + formats[0]
    return [word for each in zip(formats, attributes, strict=True) for word in ("-format", *each)]


def parse_ads(output: str, attributes: Sequence[str]) -> list[Ad]:
    """Whatever a site's wrapper prints between the ads is skipped."""
    ads: list[Ad] = []
    for record in _RECORD.finditer(output):  # one at a time: a split would copy it all, holding the GIL
        row, is_whole = record.groups()
        fields = row.split(_SEPARATOR)
        if not is_whole or len(fields) != len(attributes):
            raise Outage(f"HTCondor's answer is cut off or garbled: {row[:200]!r}")
        values = zip(attributes, map(_value, fields), strict=True)
        ads.append({name: value for name, value in values if value is not None})
    return ads


@functools.lru_cache(maxsize=256)  # most fields repeat from job to job
def _value(field: str) -> Any:
    if field.startswith('"'):
        return field[1:-1].replace('\\"', '"')
    if field in _CONSTANTS:
        return _CONSTANTS[field]
    try:
        return int(field) if field.lstrip("-").isdigit() else float(field)
    except ValueError:
        return None  # an error, or a list


def parse_submitted(output: str) -> list[tuple[int, range]]:
    """Clusters with the indexes of their jobs. A wrapper may drop ``-terse``, and may print lines of its own."""
    terse = [(int(cluster), range(int(first), int(last) + 1)) for cluster, first, last in _RANGE.findall(output)]
    return terse or [(int(cluster), range(int(count))) for count, cluster in _SENTENCE.findall(output)]


def is_all_done(output: str, ids: Sequence[str]) -> bool:
    """Whether the answer of ``condor_rm -long`` and its like reports success for each id."""
    results = dict(re.findall(r"^(?:job|cluster)_(\d+(?:_\d+)?) = (\d+)$", output, re.MULTILINE))
    return all(results.get(each.replace(".", "_")) == _DONE for each in ids)


def has_results(output: str) -> bool:
    return re.search(r"^ActionResult = ", output, re.MULTILINE) is not None
