"""Functions that take several jobs. Each returns the continuations that it went through."""

import os
import time


def until_warned(job, links=2):
    with open(job.checkpoint_dir / "seen", "a") as seen:
        seen.write(os.environ["BATCH_CONTINUATION"] + " ")
    while len(numbers := (job.checkpoint_dir / "seen").read_text().split()) < links:
        if job.should_stop:
            job.continue_later()
        time.sleep(0.05)
    return numbers


def item(links, job):
    return until_warned(job, links)


def root(job):
    job.add_child(until_warned)
    until_warned(job)
    job.follow_on(gather)


def gather(job, results):
    return results


def saves_when_warned(job):
    while not (file := job.checkpoint_dir / "state").exists():
        if job.should_stop:
            file.write_text("saved")
            job.continue_later()
        print("waiting")
        time.sleep(0.2)
    return file.read_text()
