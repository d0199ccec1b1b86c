import math

import pytest

from airflow_provider_batch._site.poller import QueryPace, ReadPace, saving_pause

NOW = 1000


def after_query(jobs, quiet):
    pace = QueryPace(news_at=NOW - quiet)
    pace.begin(NOW, jobs)
    return pace


def test_first_query_and_first_read_are_due_at_once():
    assert QueryPace(news_at=NOW).next_time(5) == ReadPace(news_at=NOW).next_time(5) == -math.inf


@pytest.mark.parametrize(
    ("jobs", "quiet", "pause"), [(1, 0, 5), (2000, 0, 5), (10_000, 0, 25), (10**6, 0, 60), (1, 100, 20), (1, 900, 60)]
)
def test_queries_grow_rarer_with_their_size_and_with_quiet(jobs, quiet, pause):
    assert after_query(jobs, quiet).next_time(5) == NOW + pause


def test_hurry_and_deadlines_bring_a_query_forward_but_never_within_the_interval():
    pace = after_query(10_000, quiet=900)
    assert [pace.next_time(5, due=NOW + seconds) for seconds in (1, 12)] == [NOW + 5, NOW + 12]
    pace.hurry(NOW + 1)
    assert pace.next_time(5) == NOW + 5


def test_query_waits_until_someone_needs_it():
    assert after_query(1, quiet=0).next_time(5, not_before=NOW + 9) == NOW + 9


def test_long_poll_interval_does_not_put_work_off_for_long():
    assert [saving_pause(interval) for interval in (1, 300)] == [1, 5]


@pytest.mark.parametrize(
    ("files", "submitted_ago", "pause"), [(10, 0, 0.25), (10, 4, 1), (125, 0, 0.5), (1000, 0, 4), (10**5, 0, 5)]
)
def test_reads_are_quick_only_after_a_submission_and_for_few_files(files, submitted_ago, pause):
    pace = ReadPace()
    pace.expect_quick_ends(NOW - submitted_ago)
    pace.begin(NOW, files)
    assert pace.next_time(5) == NOW + pause
