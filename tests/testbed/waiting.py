"""Waiting on a condition."""

import os
import time

import psutil


def wait_for(condition, timeout=60, what=None, *, interval=0.25, details=None):
    """Call `condition` until it returns something true, and return that.

    `details` is called only on a timeout, for text that helps to explain it.
    """
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            message = f"Waited {timeout} s for {what or condition}; last saw {value!r}"
            raise TimeoutError(f"{message}\n{details()}" if details else message)
        time.sleep(interval)
    return value


def printed_so_far():
    """What `capfd` has caught. Its own `readouterr` empties the file, and can lose a line of another thread."""
    return os.pread(1, 1 << 24, 0).decode(errors="replace")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
