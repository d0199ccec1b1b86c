import logging
from collections import Counter

from airflow_provider_batch import JobSpec
from airflow_provider_batch._airflow.connections import settings_of
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.ledger import MemoryStore
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model.errors import Outage
from airflow_provider_batch._tree.driver import Driver
from airflow_provider_batch._tree.start import begin
from tests.testbed.trees import THIS, array

LOG = logging.getLogger(__name__)


class Sink(Counter):
    def incr(self, stat, count, *, tags):
        assert tags == {"conn_id": "ui", "scheduler": "batch_local"}
        self[stat.removeprefix("batch.")] += count

    def timing(self, stat, dt, *, tags):
        assert dt.total_seconds() >= 0
        self.incr(stat, 1, tags=tags)


def test_a_job_is_counted_by_its_cause_and_a_failed_poll_as_an_error(view):
    sink, spec = Sink(), JobSpec(command="sleep 600", walltime="1s")

    async def run(site):
        site.metrics.sink = sink
        handle = await JobRun(site, spec, THIS, MemoryStore(), LOG, settings_of).start()
        query = site.scheduler.query

        async def fail_once(handles):
            site.scheduler.query = query
            raise Outage("no answer")

        site.scheduler.query = fail_once
        await watch(site, handle, spec.rules, LOG)

    view.on_site(run)
    assert sink.pop("poll_duration") >= 2
    assert sink == {"submissions": 1, "jobs_submitted": 1, "outcomes.walltime": 1, "queue_time": 1, "poll_errors": 1}


def test_each_item_of_an_array_is_counted_once(view):
    sink = Sink()

    async def run(site):
        site.metrics.sink = sink
        journal = await begin(site, THIS.owner, array("exit $BATCH_ITEM", [0, 0, 3]))
        await Driver(journal, THIS, None, LOG).run()

    view.on_site(run)
    del sink["poll_duration"]
    assert sink == {"submissions": 1, "jobs_submitted": 3, "outcomes.succeeded": 2, "outcomes.exit": 1, "queue_time": 3}
