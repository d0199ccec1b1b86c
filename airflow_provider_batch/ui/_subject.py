"""From a task instance to what it owns on the site. Nothing in a request names a connection, a path or a job."""

from __future__ import annotations

import asyncio
import re
from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import Any

from airflow_provider_batch._airflow.connections import settings_of, site_for
from airflow_provider_batch._airflow.database import Database
from airflow_provider_batch._model.attempt import Attempt, TreeEntry
from airflow_provider_batch._model.errors import InvalidInput, Unreadable
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree.history import History
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.pilot_orders import Shape
from airflow_provider_batch.ui._access import check_key, check_tree
from airflow_provider_batch.ui._job_lists import watched_jobs
from airflow_provider_batch.ui._job_page import job_page
from airflow_provider_batch.ui._jobs import Job, jobs_of_node, jobs_of_task
from airflow_provider_batch.ui._masking import Mask, teach_masker
from airflow_provider_batch.ui._node_states import running_in_pilots
from airflow_provider_batch.ui._products import reused_item
from airflow_provider_batch.ui._sharing import Recent, SharedQueue
from airflow_provider_batch.ui._task import Task, ends_seen_by, strings_in_dag_file, watched_by
from airflow_provider_batch.ui._tree_page import TreePicture

FILE_SECONDS = 3
_LASTING_SECONDS = 30
_JOURNALS_KEPT = 8
_IN_A_TREE = re.compile(r"(.+)\.(?:plan_\d+|finish)")


class Missing(Exception):
    pass


def entry_of(owner: Owner) -> Attempt | TreeEntry | None:
    """A task of a tree that has no entry of its own gets that of ``start``."""
    try:
        job, tree = Database().entries(owner)
        if job is None and tree is None and (group := _IN_A_TREE.fullmatch(owner.task_id)):
            job, tree = Database().entries(replace(owner, task_id=f"{group[1]}.start"))
        if job is not None:
            return Attempt.from_json(job)
        return None if tree is None else TreeEntry.from_json(tree)
    except InvalidInput:
        raise
    except (ValueError, AttributeError):
        raise Unreadable("The task's entry in the state store is damaged.") from None


@dataclass(frozen=True)
class Subject:
    """A task's ``attempt``, or its ``journal``; for a wave's row, only one ``node`` of that."""

    owner: Owner
    site: Site
    attempt: Attempt | None = None
    journal: Journal | None = None
    node: Node | None = None

    def node_for(self, node_id: int | None) -> Node | None:
        if node_id is None or (self.node and self.node.id == node_id):
            return self.node
        state = None if self.node or self.journal is None else self.journal.state
        if state is None or not -len(state.packing.pilots) <= node_id < len(state.nodes):
            raise Missing(f"This task instance has no node {node_id}.")
        return state.nodes[node_id] if node_id >= 0 else state.packing.pilots[-node_id - 1].job


@dataclass
class _OpenTree:
    journal: Journal
    picture: TreePicture | None = None


class Subjects:
    """All that viewers share. It belongs to one event loop."""

    def __init__(self) -> None:
        self._sites: dict[str, Site] = {}
        self._queues: dict[Site, SharedQueue] = {}
        self._trees: OrderedDict[tuple[Site, str], _OpenTree] = OrderedDict()
        self._lasting, self._files = Recent(_LASTING_SECONDS), Recent(FILE_SECONDS)

    async def entry(self, owner: Owner) -> Attempt | TreeEntry | None:
        entry = await asyncio.to_thread(entry_of, owner)
        await self._lasting.get(None, lambda: asyncio.to_thread(teach_masker))
        if isinstance(entry, Attempt):
            for key in (entry.key, *([entry.handle.key] if entry.handle else [])):
                check_key(key, owner)
        return entry

    async def of(self, owner: Owner, entry: Attempt | TreeEntry) -> Subject:
        site = await self._lasting.get(entry.conn_id, lambda: self._site(entry.conn_id))
        if isinstance(entry, Attempt):
            return Subject(owner, site, attempt=entry)
        journal = await self._files.get((site, entry.directory), lambda: self._journal(site, entry.directory))
        check_tree(journal.owner, owner)
        return Subject(owner, site, journal=journal, node=Subject(owner, site, journal=journal).node_for(entry.node))

    async def watched(self, owner: Owner, task: Task) -> dict[str, Any] | None:
        """The jobs of a sensor."""
        if (told := await asyncio.to_thread(watched_by, owner)) is None:
            return None
        conn_id, jobs = told
        site = await self._lasting.get(conn_id, lambda: self._site(conn_id))
        ends = [task.job, *await asyncio.to_thread(ends_seen_by, owner)] if task.job else []
        return await watched_jobs(site, self._queues[site], jobs, ends, is_waiting=not task.has_ended)

    async def jobs(self, subject: Subject, node: Node | None) -> list[Job]:
        queue = self._queues[subject.site]
        if node and subject.journal:
            history = _history(subject.journal)
            return await self._files.get(node, lambda: jobs_of_node(subject.site, queue, history, node))
        if attempt := subject.attempt:
            key = (subject.owner, attempt.key, attempt.handle, attempt.outcome and attempt.outcome.verdict)
            return await self._files.get(key, lambda: jobs_of_task(subject.site, queue, subject.owner, attempt))
        return []

    async def job_page(self, subject: Subject, node: Node | None, index: int | None) -> dict[str, Any] | None:
        """Of the latest job, unless ``index`` names an earlier one."""

        async def load() -> dict[str, Any] | None:
            if not (jobs := await self.jobs(subject, node)):
                return None
            chosen = len(jobs) - 1 if index is None else index % len(jobs)
            written = await self._written(subject.owner)
            return await job_page(subject.site, jobs, chosen, subject.attempt, subject.journal, node, written)

        outcome = subject.attempt and subject.attempt.outcome
        # Finding such a node's output takes a pass through all that its pilot has printed.
        recent = self._lasting if node and node.stage is Stage.COMMITTED and node.place == "" else self._files
        return await recent.get(("page", node or subject.owner, index, outcome and outcome.verdict), load)

    async def reused_item(self, subject: Subject, node: Node) -> dict[str, Any]:
        env = subject.journal.state.definition.spec.env if subject.journal else {}
        mask = Mask(env, written=await self._written(subject.owner))
        return await self._files.get(("reused", node), lambda: reused_item(subject.site, node, mask))

    async def picture(self, journal: Journal) -> TreePicture:
        """It is made anew only when something has changed."""

        async def load() -> TreePicture:
            history, tree = _history(journal), self._trees.get((journal.site, journal.directory), _OpenTree(journal))
            glimpse = await self._queues[journal.site].glimpse([each.handle for each in history.submissions.values()])
            in_pilots, written = await running_in_pilots(journal), await self._written(journal.owner)
            if tree.picture is None or tree.picture.moment != (history.position, glimpse, in_pilots):
                pilot_memory = _memory_of_a_pilot(journal)
                tree.picture = TreePicture(history, glimpse, in_pilots, pilot_memory, written, tree.picture)
            return tree.picture

        return await self._files.get(journal, load)

    def note_action(self, site: Site) -> None:
        self._files.forget()
        self._queues[site].hurry()

    async def _written(self, owner: Owner) -> frozenset[str]:
        return await self._lasting.get(("written", owner), lambda: asyncio.to_thread(strings_in_dag_file, owner))

    async def _site(self, conn_id: str) -> Site:
        if conn_id in self._sites:
            await self._sites[conn_id].reload()
        else:
            site = self._sites[conn_id] = site_for(await settings_of(conn_id))
            self._queues[site] = SharedQueue(site)
        return self._sites[conn_id]

    async def _journal(self, site: Site, directory: str) -> Journal:
        """A journal that is kept open costs only its new entries."""
        journal = await Journal.open(site, directory, History)
        self._trees.setdefault((site, directory), _OpenTree(journal))
        self._trees.move_to_end((site, directory))
        if len(self._trees) > _JOURNALS_KEPT:
            self._trees.popitem(last=False)
        return journal


def _history(journal: Journal) -> History:
    assert isinstance(journal.state, History)
    return journal.state


def _memory_of_a_pilot(journal: Journal) -> int | None:
    shape = Shape.of(journal) if journal.state.definition.pilots else None
    return shape.pilots.request(shape.item, shape.slots).memory if shape else None
