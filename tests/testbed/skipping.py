"""What a fixture does on a machine that cannot run the testbed."""

import os
from contextlib import contextmanager

import pytest

from tests.testbed.machine import Unavailable


@contextmanager
def skip_if_unavailable():
    """Skip with the reason; with CI=true, where nothing may go untested, fail."""
    try:
        yield
    except Unavailable as reason:
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI=true, but {reason}", pytrace=False)
        pytest.skip(str(reason))
