"""Sizes and durations as people write them."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_provider_batch import InvalidInput
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.units import MIB, parse_size, parse_walltime

seeded = settings(derandomize=True, deadline=None, database=None)
SIZES = {"0.5GB": 512, "2.5G": 2560, "4 GB": 4096, 4096: 4096, "1GB": 1024, "1 gib": 1024, "1K": 1, 0.1: 1, "1T": 2**20}
SECONDS = {
    timedelta(seconds=29): 29,
    timedelta(hours=48): 172800,
    timedelta(microseconds=1): 1,
    "90m": 5400,
    "1h 30min": 5400,
    "1.5 hours": 5400,
    "1:30:00": 5400,
    "0-1": 3600,
    "1-12:00:00": 129600,
    "1 day, 2:00:00": 93600,
    "2 days 00:00:00.5": 172801,
    "1 week 2 days": 777600,
    "1h, 30m": 5400,
    "P1DT2H": 93600,
}


def test_sizes_are_binary_and_rounded_up():
    assert {text: parse_size(text, "memory") for text in SIZES} == SIZES


def test_walltimes_are_whole_seconds_rounded_up():
    assert {text: parse_walltime(text, "walltime").total_seconds() for text in SECONDS} == SECONDS


@pytest.mark.parametrize("text", [0, "0G", "-1G", "1,5G", "4 gigs", "", "G", True, float("nan")])
def test_bad_size_is_refused_by_name(text):
    with pytest.raises(InvalidInput, match="memory="):
        parse_size(text, "memory")


def test_zero_is_refused_with_the_way_to_ask_slurm_for_everything():
    with pytest.raises(InvalidInput, match=r'options=\{"mem": 0}'):
        parse_size(0, "memory")
    with pytest.raises(InvalidInput, match=r'options=\{"time": 0}'):
        parse_walltime("0:00:00", "walltime")


@pytest.mark.parametrize(
    "typed", [["main", "short"], ("main ", "short"), {"short", "main"}, "main, short\n", "['main', 'short']"]
)
def test_names_are_read_from_lists_and_without_blanks(typed):
    parsed = Resources.parse({"partition": typed, "sites": typed, "account": "science "})
    assert parsed == Resources(partition="main,short", sites=("main", "short"), account="science")


@pytest.mark.parametrize(
    "values", [{"partition": []}, {"partition": "a,,b"}, {"account": ["a", "b"]}, {"account": " "}]
)
def test_missing_or_surplus_name_is_refused(values):
    with pytest.raises(InvalidInput, match=f"{next(iter(values))}="):
        Resources.parse(values)


@pytest.mark.parametrize(
    "text",
    [
        "-1 day, 23:00:00",
        "P",
        "P1M",
        "1,5h",
        90,
        "90",
        "01:00",
        "0s",
        timedelta(0),
        timedelta(-1),
        "5ms",
        "1 month",
        "9999d",
    ],
)
def test_ambiguous_or_endless_walltime_is_refused_by_name(text):
    with pytest.raises(InvalidInput, match="walltime="):
        parse_walltime(text, "walltime")


@seeded
@given(st.integers(1, 2**50))
def test_size_is_the_least_that_holds_the_request(size):
    assert 0 <= parse_size(f"{size}B", "disk") * MIB - size < MIB


@seeded
@given(st.timedeltas(timedelta(microseconds=1), timedelta(days=3650)))
def test_walltime_is_the_least_that_holds_the_request(walltime):
    assert timedelta(0) <= parse_walltime(walltime, "walltime") - walltime < timedelta(seconds=1)
    assert parse_walltime(str(walltime), "walltime") == parse_walltime(walltime, "walltime")


@seeded
@given(st.text("0123456789.:- dhmsGBe", max_size=12), st.sampled_from([parse_size, parse_walltime]))
def test_any_text_is_a_positive_amount_or_a_clear_error(text, parse):
    try:
        assert parse(text, "amount")
    except InvalidInput as error:
        assert str(error).startswith("amount=")
