"""
The program in which ``htcondor2`` expands a submit file: a request on stdin, and the answer on stdout, as JSON.

It is a process of its own because the library holds the GIL, loops for ever on macros that refer to each other, reads
``$ENV()`` and relative paths from the process, and runs the commands that a file names.
"""

from __future__ import annotations

import json
import math
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import classad2  # type: ignore[import-untyped,import-not-found,unused-ignore]
import htcondor2  # type: ignore[import-untyped,import-not-found,unused-ignore]

Item = dict[str, str]

_QUEUE = re.compile(
    r"(?P<count>.*?)(?:(?<![\w.])(?P<names>(?:[a-z_][\w.]*[\s,]+)*?)(?P<how>in|from|matching)(?![\w.])"
    r"\s*(?:\b(?:files|dirs|any)\s+(?=\[))?(?:\[(?P<slice>[-\d: ]*)\])?\s*(?P<source>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_SIZE = re.compile(r"[\d.]+\s*[kmgt]b?", re.IGNORECASE)


def expand(request: dict[str, Any]) -> dict[str, Any]:
    """
    The request has ``queues`` (as made by ``submit_expansion``), the ``cluster`` id, the ``limit`` on jobs, the
    ``wanted`` commands, those of them that are ``expressions``, and the ``items`` of an earlier answer, if any.
    """
    answer: dict[str, Any] = {"jobs": [], "items": [], "defined": {}, "blank_items": []}
    for place, queue in enumerate(request["queues"]):
        try:
            _expand_queue(queue, request["items"] and request["items"][place], request, answer)
        except (ValueError, OSError, subprocess.SubprocessError, htcondor2.HTCondorException) as error:
            return {"error": str(error), "line": queue["line"]}
    return answer


def _expand_queue(
    queue: dict[str, Any], items: list[Item] | None, request: dict[str, Any], answer: dict[str, Any]
) -> None:
    try:
        submit = htcondor2.Submit(queue["text"])
    except ValueError:
        raise ValueError("HTCondor cannot read what is above this line. Check each if, include and error") from None
    if queue["proof"] not in submit:
        answer["items"].append([])
        return
    answer["defined"] |= dict(submit)
    for name in ("Cluster", "ClusterId"):
        submit[name] = str(request["cluster"])
    statement = _QUEUE.fullmatch(_expanded(submit, submit.getQArgs()))
    assert statement
    count = _evaluated(statement["count"].strip() or "1")
    if not count.isdecimal():
        raise ValueError(f"queue takes a number of jobs, not {statement['count'].strip()!r}")
    if items is None:
        items = list(_items(submit, statement, queue["inline"]))
        if not all(any(item.values()) for item in items if item):
            answer["blank_items"].append(queue["line"])
            items = [item for item in items if any(item.values())]
    answer["items"].append(items)
    bounds = [int(bound) if bound.strip() else None for bound in (statement["slice"] or "").split(":")]
    rows = range(len(items))[slice(*[*bounds, None, None][:3])]
    jobs = answer["jobs"]
    if (total := len(jobs) + len(rows) * int(count)) > request["limit"]:
        raise ValueError(f"this queues {total} jobs, and the limit is {request['limit']}")
    present = {re.sub(r"^\+", "my.", name.lower()) for name in (*submit, *(items[0] if items else ()))}
    wanted = present.intersection(request["wanted"])
    number_macros = _number_macros(submit, wanted)
    for row in rows:
        for step in range(int(count)):
            numbers = {"Process": len(jobs), "ProcId": len(jobs), "Step": step, "Row": row, "ItemIndex": row}
            for name, value in {**numbers, "JobId": f"{request['cluster']}.{len(jobs)}", **items[row]}.items():
                submit[name] = str(value)
            if bad := [macro for macro in number_macros if not _expanded(submit, macro)]:
                raise ValueError(f"{min(bad)} is not a number for job {len(jobs)}")
            values = {name: value for name in wanted if (value := _expanded(submit, f"$({name})"))}
            jobs.append(values | {name: _evaluated(values[name]) for name in request["expressions"] if name in values})


def _items(submit: Any, statement: re.Match[str], inline: list[str]) -> Iterator[Item]:
    source = statement["source"]
    if not statement["how"]:
        yield {}
    elif statement["how"].lower() != "from" or re.match(r"table\s", source, re.IGNORECASE):
        yield from submit.itemdata() or ()
    else:  # itemdata() fails on a blank line, such as the last of many files
        names = re.findall(r"[\w.]+", statement["names"]) or ["Item"]
        for line in _lines(source, inline):
            separator = r"\s*\x1f\s*" if "\x1f" in line else r"[, \t][ \t]*"
            values = re.split(separator, line.strip(), maxsplit=len(names) - 1) if names[1:] else [line.strip()]
            yield dict(zip(names, values + [""] * len(names), strict=False))


def _lines(source: str, inline: list[str]) -> list[str]:
    if source.startswith("("):
        first = [source[1:].removesuffix(")")] if source[1:].strip() else []
        return [line for line in (*first, *inline) if not line.lstrip().startswith("#")]
    if source.endswith("|"):
        data = subprocess.run(shlex.split(source[:-1]), stdout=subprocess.PIPE, check=True).stdout
    else:
        with open(source, "rb") as file:
            data = file.read()
    return [line.decode("utf-8-sig") for line in data.splitlines()]


def _expanded(submit: Any, text: str) -> str:
    submit["airflow_batch_text"] = f"[{text}]"  # expand() fails for an empty value
    return str(submit.expand("airflow_batch_text"))[1:-1].strip()


def _number_macros(submit: Any, wanted: set[str]) -> set[str]:
    """Each $INT() and $REAL() in use. The library expands a bad one to nothing, where condor_submit stops."""
    everything = str(submit).lower()
    used = [value for name, value in submit.items() if name.lower() in wanted or f"$({name.lower()})" in everything]
    return set(re.findall(r"\$(?:INT|REAL)\([^()]*\)", "\n".join(used)))


@cache
def _evaluated(text: str) -> str:
    """A whole number, or "undefined" if only a pool could tell. A size, or what is no expression, stays as it is."""
    if _SIZE.fullmatch(text):
        return text
    try:
        value = classad2.ExprTree(text).eval()
    except (ValueError, classad2.ClassAdException):
        return text
    return str(math.ceil(value)) if type(value) in (int, float, bool) else "undefined"


def main() -> None:
    print("\n" + json.dumps(expand(json.load(sys.stdin))))  # on a line of its own, whatever the library has printed
