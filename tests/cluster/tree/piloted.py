"""Functions for pilots."""

import os
import random
import subprocess
import sys
import time

CALLS = []


def look(item):
    import numpy

    CALLS.append(item)
    if item == "raises":
        raise ValueError("no good")
    if item == "hangs":
        time.sleep(100)
    if item == "writes":
        return numpy.arange(3)
    print("looking at", item)
    own = {"index": os.environ["BATCH_INDEX"], "calls": len(CALLS), "stdin": sys.stdin.read()}
    is_at_home = os.getcwd() == os.environ["BATCH_DIR"]
    return {**own, "drawn": [random.random(), numpy.random.random()], "parent": os.getppid(), "home": is_at_home}


def split(job, depth):
    if depth:
        job.add_child(split, depth - 1)
        job.add_child(split, depth - 1)
        job.follow_on(add)
    return 1


def add(job, results):
    return sum(results)


def with_a_large_child(job):
    job.add_child(where)
    job.add_child(where, resources={"memory": "300M"})
    job.follow_on(gather)


def where(job):
    return os.path.basename(os.environ["BATCH_DIR"])


def gather(job, results):
    return results


def exists(path):
    return os.path.exists(path)


def in_a_session(command):
    return subprocess.run(["bash", "-c", command], start_new_session=True, check=False).returncode
