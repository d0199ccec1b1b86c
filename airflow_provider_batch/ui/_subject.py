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
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch.ui._access import check_key, check_tree
from airflow_provider_batch.ui._job_page import job_page
from airflow_provider_batch.ui._jobs import Job, jobs_of_node, jobs_of_task
from airflow_provider_batch.ui._masking import teach_masker
from airflow_provider_batch.ui._sharing import Recent, SharedQueue
from airflow_provider_batch.ui._tree_page import TreePicture

FILE_SECONDS = 3
_SETTINGS_SECONDS = 30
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
        if self.node or self.journal is None or not 0 <= node_id < len(self.journal.state.nodes):
            raise Missing(f"This task instance has no node {node_id}.")
        return self.journal.state.nodes[node_id]


class Subjects:
    """All that viewers share. It belongs to one event loop."""

    def __init__(self) -> None:
        self._sites: dict[str, Site] = {}
        self._queues: dict[Site, SharedQueue] = {}
        self._journals: OrderedDict[tuple[Site, str], Journal] = OrderedDict()
        self._settings, self._files = Recent(_SETTINGS_SECONDS), Recent(FILE_SECONDS)

    async def of(self, owner: Owner) -> Subject | None:
        entry = await asyncio.to_thread(entry_of, owner)
        if entry is None:
            return None
        await self._settings.get(None, lambda: asyncio.to_thread(teach_masker))
        if isinstance(entry, Attempt):
            check_key(entry.key, owner)
        site = await self._settings.get(entry.conn_id, lambda: self._site(entry.conn_id))
        if isinstance(entry, Attempt):
            return Subject(owner, site, attempt=entry)
        journal = await self._files.get((site, entry.directory), lambda: self._journal(site, entry.directory))
        check_tree(journal.owner, owner)
        return Subject(owner, site, journal=journal, node=Subject(owner, site, journal=journal).node_for(entry.node))

    async def jobs(self, subject: Subject, node: Node | None) -> list[Job]:
        queue = self._queues[subject.site]
        if node:
            return await self._files.get(node, lambda: jobs_of_node(subject.site, queue, node))
        if attempt := subject.attempt:
            key = (subject.owner, attempt.key, attempt.handle)
            return await self._files.get(key, lambda: jobs_of_task(subject.site, queue, subject.owner, attempt))
        return []

    async def job_page(self, subject: Subject, node: Node | None, index: int | None) -> dict[str, Any] | None:
        """Of the latest job, unless ``index`` names an earlier one."""

        async def load() -> dict[str, Any] | None:
            if not (jobs := await self.jobs(subject, node)):
                return None
            return await job_page(subject.site, jobs, len(jobs) - 1 if index is None else index % len(jobs), node)

        return await self._files.get(("page", node or subject.owner, index), load)

    async def picture(self, journal: Journal) -> TreePicture:
        async def load() -> TreePicture:
            handles = [submission.handle for submission in journal.state.submissions.values()]
            return TreePicture(journal.state, await self._queues[journal.site].glimpse(handles))

        return await self._files.get(journal, load)

    def note_action(self, site: Site) -> None:
        self._files.forget()
        self._queues[site].hurry()

    async def _site(self, conn_id: str) -> Site:
        if conn_id in self._sites:
            await self._sites[conn_id].reload()
        else:
            site = self._sites[conn_id] = site_for(await settings_of(conn_id))
            self._queues[site] = SharedQueue(site)
        return self._sites[conn_id]

    async def _journal(self, site: Site, directory: str) -> Journal:
        """A journal that is kept open costs only its new entries."""
        journal = self._journals[site, directory] = await Journal.open(site, directory)
        self._journals.move_to_end((site, directory))
        if len(self._journals) > _JOURNALS_KEPT:
            self._journals.popitem(last=False)
        return journal
