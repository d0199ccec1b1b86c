"""Runs on the site. Arguments: the depth, the fan-out, and Toil's own options."""

import json
import sys
from contextlib import nullcontext

import toil.common
from toil.common import Toil
from toil.job import Job


def split(job, depth, fan_out):
    if depth == 1:
        return 1
    results = [job.addChildJobFn(split, depth - 1, fan_out).rv() for _ in range(fan_out)]
    return job.addFollowOnJobFn(merge, results).rv()


def merge(job, results):
    return sum(results)


if __name__ == "__main__":
    depth, fan_out, *options = sys.argv[1:]
    # Toil's log server listens on every interface, and no option stops that. These jobs log nothing.
    toil.common.RealtimeLogger = lambda *_, **__: nullcontext()
    with Toil(Job.Runner.getDefaultArgumentParser().parse_args(options)) as leader:
        print(json.dumps({"total": leader.start(Job.wrapJobFn(split, int(depth), int(fan_out)))}))
