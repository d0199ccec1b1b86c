"""The functions of the sample tree. The samples hold a copy, so a change here is a change of the user's code."""

from pathlib import Path


def _is_first_start(name):
    with open(Path.home() / "starts", "a") as starts:
        starts.write(f"{name}\n")
    return (Path.home() / "starts").read_text().split().count(name) == 1


def split(job, numbers):
    _is_first_start("split")
    job.log("splitting")
    for number in numbers:
        job.add_child(square, number, resources={"memory": "200M"}, retries=1)
    job.follow_on(total)


def square(job, number):
    if _is_first_start(f"square{number}") and number == 3:
        raise OSError("The first start of this node fails")
    return number**2


def total(job, results):
    _is_first_start("total")
    return sum(results)
