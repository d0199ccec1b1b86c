"""Functions that the tests of staging and containers run as jobs."""

import os


def look(path):
    import os

    with open("in/word") as word, open("copy", "w") as copy:
        copy.write(word.read())
    return os.path.exists(path)


def split(job, path):
    job.add_child(leaf, path)
    job.add_child(leaf, path)
    job.follow_on(gather)


def leaf(job, path):
    with open("in/word") as word:
        return [word.read(), os.path.exists(path)]


def gather(job, results):
    try:
        return [*results, os.path.isdir(job.temp_dir)]
    except RuntimeError as error:
        return [*results, str(error)]
