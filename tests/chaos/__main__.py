"""Run jobs under random faults, and exit with 1 if any ran twice, was orphaned, got a wrong verdict or never ended."""

import argparse
import os
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from random import Random

from tests.chaos import site_faults
from tests.chaos.audit import audit
from tests.chaos.plan import JOB_FAULTS, SITE_FAULTS, plan_jobs, shuffled_rounds
from tests.testbed.airflow import Airflow
from tests.testbed.site import Site


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=30, help="tasks unfinished by then count as endless")
    faults = [*JOB_FAULTS, *SITE_FAULTS]
    parser.add_argument("--without", nargs="+", default=[], choices=faults, metavar="FAULT", help=", ".join(faults))
    parser.add_argument(
        "--blind",
        action="store_true",
        help="keep the faults from the audit, skip reap and let one job run on, to see that each check can fail",
    )
    return parser.parse_args()


def wreak(campaign, scenario, random, arguments):
    """Until all tasks have ended, alternate between faults of single jobs and of the site. Returns the latter."""
    deadline = time.monotonic() + 60 * arguments.minutes
    faults = shuffled_rounds(random, [fault for fault in SITE_FAULTS if fault not in arguments.without])
    inflicted = []
    calm_until = time.monotonic() + random.uniform(15, 30)
    while (unfinished := campaign.unfinished()) and time.monotonic() < deadline:
        campaign.act_on_running_jobs()
        if time.monotonic() > calm_until and (fault := next(faults, None)):
            print(f"{time.strftime('%X')} {unfinished} tasks to go; {fault}", flush=True)
            site_faults.inflict(fault, scenario.airflow, scenario.site, random.uniform(8, 15))
            inflicted.append(fault)
            # Watchers that back off need longer than the outage itself to catch up.
            calm_until = time.monotonic() + random.uniform(15, 30) + 10 * (len(inflicted) // len(SITE_FAULTS))
        time.sleep(1)
    return inflicted


def counted(names):
    return ", ".join(f"{name} {count}" for name, count in sorted(Counter(names).items())) or "none"


def main():
    # These import Airflow, which must be given a home first.
    from tests.chaos.campaign import Campaign
    from tests.testbed.scenario import ROUTES, Scenario

    arguments = parse_arguments()
    random = Random(arguments.seed)
    jobs = plan_jobs(random, arguments.jobs, ROUTES, [each for each in JOB_FAULTS if each not in arguments.without])
    with (
        Site() as site,
        Airflow(site) as airflow,
        Scenario(airflow, site, "chaos") as scenario,
        Campaign(scenario, jobs) as campaign,
    ):
        began = time.monotonic()
        if arguments.blind:
            campaign.forget_one()
        campaign.start()
        inflicted = wreak(campaign, scenario, random, arguments)
        observations = campaign.observe(reap=not arguments.blind)
        campaign.cancel_what_is_left()
        print(f"Seed {arguments.seed}: {len(jobs)} jobs in {time.monotonic() - began:.0f} s. Logs: {airflow.home}")

    print(f"Shapes: {counted(job.shape for job in jobs)}. Chains: {sum(job.is_chain for job in jobs)}")
    print(f"Faults of single jobs: {counted(job.fault for job in jobs if job.fault)}")
    print(f"Of those, never inflicted: {campaign.faults_not_inflicted}")
    print(f"Faults of the site: {counted(inflicted)}")
    print(f"Tasks: {counted(str(seen.state) for _, seen in observations)}")
    if times := campaign.seconds_until_gone:
        median = statistics.median(times)
        print(f"From a clear or mark until the job was gone: median {median:.1f} s, longest {max(times):.1f} s")
    findings = audit([(replace(job, fault=None) if arguments.blind else job, seen) for job, seen in observations])
    for name, found in findings.items():
        print(f"{name}: {len(found)}", *(f"  {line}" for line in found), sep="\n")
    return int(any(findings.values()))


signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the site and Airflow are stopped too
with tempfile.TemporaryDirectory(prefix="airflow-home-") as os.environ["AIRFLOW_HOME"]:
    sys.exit(main())
