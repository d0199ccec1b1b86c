"""Whatever worked against the release's public interface still works."""

import pytest

from tests.released.release import PROJECT, sample
from tests.released.surface import breaks, surface_of


def test_todays_surface_has_all_of_the_released_one():
    assert breaks(sample("surface"), surface_of(PROJECT)) == []


@pytest.mark.parametrize(
    ("today", "is_broken"),
    [
        (["jobs", "more=1", "*", "timeout=None", "other=2"], False),
        (["jobs=()", "*", "timeout=None"], False),
        (["jobs", "timeout=None", "*"], False),
        (["jobs", "*", "timeout=5"], True),
        (["jobs", "*", "timeout"], True),
        (["jobs", "*"], True),
        (["*", "jobs", "timeout=None"], True),
        (["first=1", "jobs=()", "*", "timeout=None"], True),
        (["jobs", "*", "timeout=None", "needed"], True),
        (None, True),
    ],
)
def test_a_signature_may_only_grow_by_optional_arguments(today, is_broken):
    released = {"signatures": {"wait": ["jobs", "*", "timeout=None"]}}
    assert bool(breaks(released, {"signatures": {"wait": today}})) is is_broken


def test_a_lost_name_is_reported_and_a_new_one_is_not():
    released, today = ({"commands": {"batch logs": ["JOB", flag]}} for flag in ("--tail", "--last"))
    assert breaks(released, today) == ["commands: batch logs: --tail is gone"]
