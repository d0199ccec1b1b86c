"""Driving trees and arrays without Airflow."""

import asyncio

from airflow_provider_batch import JobSpec
from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._jobs.stop import StopReason
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.python.shipment import Shipment
from airflow_provider_batch._tree import lifecycle
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.driver import Driver
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.spawn import parse_work
from airflow_provider_batch._tree.start import TreeStart, begin

THIS = Try(Owner("dag", "run", "tree.finish"), 1)


class Transcript(list):
    """A log that keeps its lines."""

    def info(self, message, *args):
        self.append(message % args)

    warning = info

    @property
    def text(self):
        return "\n".join(self)


def tree(root, *args, spec=None, **limits):
    """``root`` is a function or a command."""
    definition = Definition(JobSpec(command="true", **spec or {}).to_json(), **limits)
    if callable(root):
        shipment = Shipment(root, is_root=True)
        work = parse_work({"function": shipment.function, "args": shipment.encode(args, "args")})
        return TreeStart(definition, {"event": "root", "work": work}, shipment.modules())
    return TreeStart(definition, {"event": "root", "work": parse_work({"command": root})})


def array(command, items, spec=None, **limits):
    return TreeStart.of_items(Definition(JobSpec(command=command, **spec or {}).to_json(), True, **limits), items)


class Tree:
    """Each call is a new process, as far as the tree can tell."""

    def __init__(self, conn_id, start):
        self.settings = load_settings(conn_id)
        self.log = Transcript()
        self.directory = self._on_site(lambda site: begin(site, THIS.owner, start)).directory

    def with_journal(self, work):
        async def run(site):
            return await work(await Journal.open(site, self.directory))

        return self._on_site(run)

    def drive(self, until=None):
        """To the end, or until a condition on the state holds. Returns the journal."""

        async def drive(journal):
            driver = asyncio.create_task(Driver(journal, THIS, None, self.log).run())
            while not driver.done() and not (until and until(journal.state)):
                await asyncio.wait([driver], timeout=0.1)
            if driver.done():
                driver.result()
            return journal

        return self.with_journal(drive)

    def clear(self):
        self.with_journal(
            lambda journal: lifecycle.reset(journal, THIS, journal.state.definition, cleared=True, since=0)
        )

    def stop(self):
        self.with_journal(
            lambda journal: lifecycle.stop_jobs(journal.site, journal.directory, THIS, None, StopReason.STOPPED)
        )

    def _on_site(self, work):
        async def run():
            async with Site(self.settings) as site:
                return await asyncio.wait_for(work(site), 400)

        return asyncio.run(run())
