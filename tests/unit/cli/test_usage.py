import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_provider_batch._admin import usage
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._jobs.usage import Used, record
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.status import JobStatus, State
from tests.unit.usage.records import line, write

OURS = {"deployment": "ours"}


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_flags_choose_the_jobs_and_the_rows(backend, batch, monkeypatch):
    monkeypatch.setattr(usage, "_BYTES_PER_READ", 100)  # so that every line is read in parts
    old = line("a", "y", hours=4, at=time.time() - 3 * 86400, **OURS)
    write(backend.directory / "work", line("a", "x", **OURS), line("b", "x", hours=2, **OURS)[:-1], name="one")
    write(backend.directory / "work", old, b"cut sh", name="two")
    names = ("dag_id", "task_id", "cpu_hours")
    assert columns(batch.rows("usage"), *names) == [("a", "y", "4.0"), ("b", "x", "2.0"), ("a", "x", "1.0")]
    assert columns(batch.rows("usage", "--dag-id", "a", "--since", "2d"), *names) == [("a", "x", "1.0")]
    assert columns(batch.rows("usage", "--by", "dag"), *names) == [("a", "", "5.0"), ("b", "", "2.0")]
    assert "are damaged, and left out: 1" in batch("usage").err


@pytest.mark.parametrize(
    ("words", "error"), [(("--since", "30"), "--since 30 has no unit"), (("--dag-id", ""), "--dag-id is empty")]
)
def test_bad_flags_are_refused(batch, words, error):
    ran = batch("usage", *words)
    assert (ran.code, error in ran.err) == (1, True)


def test_writers_at_once_lose_and_mix_nothing(backend, batch):
    assert batch.rows("usage") == []
    owner = Owner("dag", "run", "task")

    async def put(site):
        handle = JobHandle("batch_local", "1", key=new_key("ours", owner, 1))
        used = [Used(handle, JobStatus(f"1_{index}", State.SUCCEEDED), Verdict.SUCCESS) for index in range(10_000)]
        await asyncio.gather(*(record(site, used, logging.getLogger(), owner) for _ in range(2)))

    with ThreadPoolExecutor(6) as writers:
        list(writers.map(run_on_site, [backend.conn_id] * 6, [put] * 6))
    ran = batch("usage", "-o", "json")
    assert (columns(ran.rows, "jobs"), "left out" in ran.err) == ([("60000",)], False)
