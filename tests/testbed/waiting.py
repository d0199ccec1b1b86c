"""Waiting on a condition."""

import time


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
