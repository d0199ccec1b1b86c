import math

import pytest

from airflow_provider_batch._tree.nodes import Stage
from airflow_provider_batch._tree.submission import SubmitDelay


def counts(ready, in_flight):
    return {Stage.READY: ready, Stage.CLAIMED: in_flight}


@pytest.mark.parametrize(("in_flight", "seconds"), [(1, 0.25), (8, 2), (10_000, 5)])
def test_wait_grows_with_the_jobs_in_flight_up_to_the_limit(in_flight, seconds):
    delay = SubmitDelay(5)
    assert not delay.lets_go(1, counts(1, in_flight), now=100)
    assert not delay.lets_go(2, counts(2, in_flight), now=100.1)
    assert delay.until == 100 + seconds
    assert delay.lets_go(2, counts(2, in_flight), now=100 + seconds)
    assert delay.until == math.inf


def test_wait_ends_with_the_last_job_in_flight():
    delay = SubmitDelay(5)
    assert not delay.lets_go(3, counts(3, 20), now=100)
    assert delay.lets_go(63, counts(63, 0), now=100.1)


def test_nodes_beyond_one_submission_do_not_wait_again_but_later_ones_do():
    delay = SubmitDelay(5)
    assert delay.lets_go(1000, counts(1500, 0), now=100)
    assert delay.lets_go(500, counts(500, 1000), now=100.1)
    assert not delay.lets_go(1, counts(1, 1499), now=100.2)


def test_no_alarm_stays_set_when_nothing_can_be_submitted():
    delay = SubmitDelay(5)
    assert not delay.lets_go(1, counts(1, 20), now=100)
    assert not delay.lets_go(0, counts(1, 20), now=106)
    assert delay.until == math.inf
