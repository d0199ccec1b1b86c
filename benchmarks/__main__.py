"""Run each workload's contestants in turn, several times, and print medians and targets as Markdown."""

import argparse
import compileall
import importlib
import json
import signal
import sys
import sysconfig
import time
from collections import defaultdict
from contextlib import ExitStack

from benchmarks import report
from benchmarks.bench import PROJECT, Bench

# In this order, since `waiting` and `printing` leave a cold triggerer behind.
WORKLOADS = (
    *(
        "importing",
        "local",
        "products",
        "usage",
        "searching",
        "pilot_million",
        "closed",
        "pilot_shell",
        "pilot_uneven",
        "pilot_python",
    ),
    *("array", "tree", "pilot_tree", "mapped", "rerun", "waiting", "printing"),
)
RESULTS = PROJECT / ".bench"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS, choices=WORKLOADS)
    parser.add_argument("--only", metavar="TEXT", default="", help="only the contestants with this in their name")
    parser.add_argument("--repeats", type=int, default=3)
    return parser.parse_args()


def run(workload, bench, arguments):
    """{contestant: [the figures of each repeat]}. Taking turns spreads the machine's moods over all."""
    results = defaultdict(list)
    with workload.trials(bench) as trials:
        for repeat in range(1, arguments.repeats + 1):
            for contestant, trial in trials.items():
                if arguments.only in contestant:
                    results[contestant].append(figures := trial())
                    line = ", ".join(f"{name} {report.number(value)}" for name, value in figures.items())
                    print(f"{time.strftime('%X')} {contestant} ({repeat}): {line}", file=sys.stderr, flush=True)
    return results


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # pip compiles what it installs, but not an editable package, and other installers compile nothing.
    for directory in (PROJECT / "airflow_provider_batch", sysconfig.get_path("purelib")):
        compileall.compile_dir(directory, quiet=2, workers=0)
    RESULTS.mkdir(exist_ok=True)
    print(report.machine())
    with ExitStack() as undo:
        bench = Bench(undo)
        for name in [name for name in WORKLOADS if name in arguments.workloads]:
            workload = importlib.import_module(f"benchmarks.workloads.{name}")
            results = run(workload, bench, arguments)
            (RESULTS / f"{name}.json").write_text(json.dumps(results, indent=1))
            print(f"\n## {workload.__doc__.splitlines()[0]}\n\n{report.render(results, workload.TARGETS)}", flush=True)


if __name__ == "__main__":
    main()
