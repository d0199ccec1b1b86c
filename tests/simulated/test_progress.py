"""What an array's log says of its pace."""

import re

import pytest

from tests.fake.scripted_nodes import Script
from tests.simulated.cases import ARRAY


def log_of(world, capfd, count, seconds, **arguments):
    items = [f"item{number}" for number in range(count)]
    world.nodes.scripts |= dict.fromkeys(items, Script(seconds=seconds))
    [run] = ARRAY.start(world, items=items, **arguments)
    assert world.finish(run).state == "success"
    return capfd.readouterr().out


def test_progress_has_the_rate_and_the_time_left(world, capfd):
    text = log_of(world, capfd, 200, 1, pilots={"slots": 2})
    lines = re.findall(r"Progress: (\d+) done.* ([\d.]+) a minute, about (\d+) s left", text)
    assert len(lines) >= 3
    for done, rate, left in lines:
        assert float(rate) == pytest.approx(120, rel=0.2)
        assert int(left) == pytest.approx((200 - int(done)) / 2, rel=0.2, abs=1)


def test_array_of_short_items_says_once_what_pilots_would_save(world, capfd):
    advice = (
        "100 items ran for 10 s on average.* With pilots=2, they would run one after another in 2 jobs of about 8 min"
    )
    assert len(re.findall(advice, log_of(world, capfd, 100, 10))) == 1


@pytest.mark.parametrize(("count", "seconds", "pilots"), [(99, 1, None), (100, 60, None), (100, 1, 1)])
def test_other_arrays_get_no_advice(world, capfd, count, seconds, pilots):
    text = log_of(world, capfd, count, seconds, pilots=pilots)
    assert ("items succeeded" in text, "With pilots" in text) == (True, False)
