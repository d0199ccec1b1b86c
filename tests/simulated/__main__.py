"""Run jobs on fake clusters under random faults, and exit with 1 if a promise was broken. A seed replays exactly."""

import argparse
import logging
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

KINDS = ("duplicate", "orphan", "wrong verdict", "endless")


def main(directory):
    parser = argparse.ArgumentParser(prog="python -m tests.simulated", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--round", type=int, help="replay only this round, with the tasks' logs")
    arguments = parser.parse_args()
    # Airflow reads these when it is first imported.
    os.environ["AIRFLOW_HOME"] = str(directory / "airflow")
    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "CRITICAL" if arguments.round is None else "INFO"
    from tests.simulated.campaign import JOBS_PER_ROUND, play_round

    logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # killed processes leave tasks behind
    rounds = range(-(-arguments.jobs // JOBS_PER_ROUND)) if arguments.round is None else [arguments.round]
    began, total, faults, findings = time.monotonic(), 0, Counter(), Counter()
    with ProcessPoolExecutor() as pool:
        played = pool.map(play_round, [directory / str(n) for n in rounds], [f"{arguments.seed}/{n}" for n in rounds])
        ends = dict(zip(rounds, played, strict=True))
    for number, (jobs, inflicted, breaches, course) in ends.items():
        total, faults = total + jobs, faults + inflicted
        findings.update({kind: len(cases) for kind, cases in breaches.items()})
        print(f"Round {number}, course {course}: {breaches or 'nothing found'}")
    print(f"Seed {arguments.seed}: {total} jobs and {faults.total()} faults in {time.monotonic() - began:.0f} s")
    print(", ".join(f"{name} {count}" for name, count in sorted(faults.items())))
    print(*(f"{kind}: {findings[kind]}" for kind in KINDS), sep="\n")
    return int(bool(findings))


with tempfile.TemporaryDirectory(prefix="simulation-") as scratch:
    sys.exit(main(Path(scratch)))
