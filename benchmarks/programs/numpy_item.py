"""The Python item of every contestant."""

import time


def add_up(number):
    """The sum of the numbers below this one, and when that was known."""
    import numpy as np

    return [int(np.arange(number).sum()), time.time()]
