"""From the figures of each repeat to medians, and from medians to targets met or missed."""

import operator
import os
import platform
import re
import statistics
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil

_COMPARISONS = {"≤": operator.le, "<": operator.lt, "=": operator.eq, ">": operator.gt, "≥": operator.ge}


@dataclass(frozen=True)
class Target:
    """A bound on one contestant's median, on its ratio `over` another's, or on how far it is `beyond` another's."""

    contestant: str
    figure: str
    comparison: str
    bound: float
    over: str | None = None
    beyond: str | None = None

    def measure(self, results):
        """None if a contestant did not run."""
        names = list(filter(None, (self.contestant, self.over or self.beyond)))
        if not all(name in results for name in names):
            return None
        value, *other = (median(results[name], self.figure) for name in names)
        return value / other[0] if self.over else value - sum(other)

    def is_met_by(self, value):
        return _COMPARISONS[self.comparison](value, self.bound)


def median(repeats, figure):
    return statistics.median(figures[figure] for figures in repeats)


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def render(results, targets):
    figures = list(dict.fromkeys(name for repeats in results.values() for name in repeats[0]))
    rows = [[contestant, *(_cell(repeats, name) for name in figures)] for contestant, repeats in results.items()]
    verdicts = [_verdict(target, target.measure(results)) for target in targets]
    return _table(["", *figures], rows) + "\n\n" + _table(["Target", "Bound", "Measured", ""], verdicts)


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, load {os.getloadavg()[0]:.1f} at the start. "
        f"Python {platform.python_version()}, Airflow {version('apache-airflow-core')}."
    )


def _cell(repeats, figure):
    if figure not in repeats[0]:
        return ""
    values = [figures[figure] for figures in repeats]
    least, most = number(min(values)), number(max(values))
    return number(median(repeats, figure)) + (f" ({least} to {most})" if least != most else "")


def _verdict(target, value):
    other = f", over {target.over}" if target.over else f", beyond {target.beyond}" if target.beyond else ""
    name = f"{target.contestant}: {target.figure}{other}"
    outcome = ["", "not run"] if value is None else [number(value), "met" if target.is_met_by(value) else "MISSED"]
    return [name, f"{target.comparison} {target.bound:g}", *outcome]


def _table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
