"""Counts its own leaves."""

DEPTH = 5
FAN_OUT = 3


def split(job, depth):
    if depth == 1:
        return 1
    for _ in range(FAN_OUT):
        job.add_child(split, depth - 1)
    job.follow_on(merge)
    return None


def merge(job, results):
    return sum(results)
