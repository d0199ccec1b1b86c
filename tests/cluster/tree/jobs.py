"""Functions that run as nodes. They are shipped, so they import only the standard library and their neighbours."""

import os

from tests.cluster.tree.arithmetic import halves


def add_up(job, numbers, seen):
    with open(os.path.join(job.temp_dir, "note"), "w") as note:
        note.write(str(len(numbers)))
    with open(seen, "a") as file:
        print(job.temp_dir, file=file)
    if len(numbers) == 1:
        return numbers[0]
    job.log(f"splitting {len(numbers)}")
    for half in halves(numbers):
        job.add_child(add_up, half, seen=seen, resources={"memory": "150M"})
    job.follow_on(total)
    return "replaced by the follow-on's"


def total(job, results):
    with open(os.path.join(job.temp_dir, "note")) as note:
        return {"count": int(note.read()), "parts": results}


def misbehave(job):
    job.add_child(raises)
    job.add_child(returns_a_lambda)
    job.add_child(passes_a_generator)


def raises(job):
    job.log("about to divide")
    return 1 / 0


def returns_a_lambda(job):
    return {"found": [1, lambda: 2]}


def passes_a_generator(job):
    job.add_child(raises, data=(each for each in "ab"))
