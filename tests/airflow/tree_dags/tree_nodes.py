"""A tree four levels deep, in which a follow-on branches again and one leaf fails until it is mended."""

import os
import subprocess


def started(directory, name):
    with open(os.path.join(directory, "starts"), "a") as starts:
        print(name, file=starts)
    return name


def root(job, directory, gate):
    started(directory, "root")
    job.add_child(flaky, directory)
    job.add_child(steady, directory)
    job.add_child(branch, directory, gate)
    job.follow_on(whole, directory)


def flaky(job, directory):
    started(directory, "flaky")
    if not os.path.exists(os.path.join(directory, "mended")):
        raise FileNotFoundError("not mended yet")
    return "flaky"


def steady(job, directory):
    print("printed by steady")
    job.log("logged by steady")
    return started(directory, "steady")


def branch(job, directory, gate):
    started(directory, "branch")
    job.add_child(deep, directory, gate)
    job.follow_on(again, directory)


def deep(job, directory, gate):
    started(directory, "deep")
    subprocess.run(["bash", "-c", gate], check=True)
    return "deep"


def again(job, results, directory):
    started(directory, "again")
    job.add_child(leaf, directory)
    job.follow_on(join, directory, earlier=results)


def leaf(job, directory):
    started(directory, "leaf")
    return "again"


def join(job, results, directory, earlier):
    started(directory, "join")
    return earlier + results


def whole(job, results, directory):
    started(directory, "whole")
    return results
