"""The jobs of the merge sort. This module is shipped to the cluster, so it imports nothing from Airflow."""

import heapq
import os
import random

SMALL = 30_000


def sort_and_check(job, count):
    numbers = random.Random(count).sample(range(10 * count), count)
    source, target = (os.path.join(job.temp_dir, name) for name in ("numbers.txt", "sorted.txt"))
    write(source, numbers)
    job.add_child(sort, source, target)
    job.follow_on(check, source, target)


def sort(job, source, target):
    numbers = list(read(source))
    if len(numbers) <= SMALL:
        return write(target, sorted(numbers))

    job.log(f"Splitting {len(numbers)} numbers")
    middle = len(numbers) // 2
    stem = os.path.join(job.temp_dir, os.path.basename(source).removesuffix(".txt"))
    for side, half in (("a", numbers[:middle]), ("b", numbers[middle:])):
        write(f"{stem}-{side}.txt", half)
        job.add_child(sort, f"{stem}-{side}.txt", f"{stem}-{side}.sorted")
    job.follow_on(merge, target)
    return None


def merge(job, parts, target):
    """A follow-on gets its siblings' results: here the paths of the sorted halves."""
    return write(target, heapq.merge(*map(read, parts)))


def check(job, results, source, target):
    numbers = list(read(target))
    if numbers != sorted(read(source)):
        raise ValueError(f"{target} is not {source} in order")
    return {"sorted": len(numbers), "first": numbers[0], "last": numbers[-1]}


def read(path):
    with open(path) as file:
        yield from map(int, file)


def write(path, numbers):
    with open(path, "w") as file:
        file.writelines(f"{number}\n" for number in numbers)
    return path
