"""What follows a job with ``checkpoint`` that has not succeeded: the next link of its chain, or a failure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_provider_batch._model.checkpoint import Chain, Link, chain_after
from airflow_provider_batch._model.policy import verdict_of
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.status import Cause, JobStatus
from airflow_provider_batch._model.wording import describe
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import checkpoints


@dataclass(frozen=True)
class Sequel:
    """With ``chain`` a new job continues it. ``words`` say so, or why not; they are empty for a plain failure."""

    verdict: Verdict
    chain: Chain | None = None
    words: str = ""


async def link_for(site: Site, spec: JobSpec, ours: str | None, chain: Chain, index: int | None = None) -> Link:
    """``ours`` is the directory, unless the user has named one. In that, each item of an array has its ``index``."""
    if spec.checkpointing and (users := spec.checkpointing.directory):
        users = (await site.paths()).resolve(users)
        return Link(users if index is None else f"{users}/{index}", True, chain.links)
    assert ours is not None
    return Link(ours, False, chain.links)


async def sequels(site: Site, spec: JobSpec, ended: Sequence[tuple[JobStatus, Link, Chain]]) -> list[Sequel]:
    """Also readies each checkpoint for the next job, be that a continuation or a retry."""
    checkpoint, rules = spec.checkpointing, spec.rules
    assert checkpoint is not None
    changes, found = await checkpoints.survey(site, [(status, link) for status, link, _ in ended]), []
    for (status, _, chain), has_changed in zip(ended, changes, strict=True):
        if (verdict := verdict_of(status, rules)) is not Verdict.CONTINUE:
            found.append(Sequel(verdict))
        elif isinstance(after := chain_after(chain, status, checkpoint, has_changed=has_changed), str):
            found.append(Sequel(Verdict.RETRY, words=after))
        else:
            title, has_asked = (
                site.scheduler.title,
                (status.cause, status.exit_code) == (Cause.EXIT, checkpoint.exit_code),
            )
            how = f"{title} job {status.job_id} has stopped at a checkpoint" if has_asked else describe(title, status)
            idle = "" if has_changed else ", but has changed nothing in its directory"
            found.append(Sequel(verdict, after, f"{how.rstrip('.')}{idle}. Continuation {after.links} follows."))
    return found
