"""What a settled tree or array tells its task: which nodes failed and why, and what the others printed."""

from __future__ import annotations

from collections import defaultdict

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._supervision.log import Log, discreet
from airflow_provider_batch._supervision.log_following import TAIL_BYTES, last_lines
from airflow_provider_batch._transport.files import Slice
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.state import TreeState

MAX_FAILURES_LISTED = 20
_NODES_PER_READ = 100


def describe_failures(journal: Journal) -> str:
    state = journal.state
    thing, things = ("array", "items") if state.definition.is_array else ("tree", "nodes")
    failed = sorted(state.failed.values(), key=lambda node: node.id)
    counts = f"{len(failed)} of {state.counts.total()} {things} failed"
    blocked = f", and {state.counts[Stage.BLOCKED]} that wait on them have not run" * bool(state.counts[Stage.BLOCKED])
    lines = [f"The {thing} was stopped, because {state.closed}." if state.closed else f"{counts}{blocked}."]
    listed: dict[str, list[Node]] = defaultdict(list)  # a refusal is the same for all its nodes
    for node in failed:
        if node.failure and (node.failure.message in listed or len(listed) < MAX_FAILURES_LISTED):
            listed[node.failure.message].append(node)
    for message, nodes in listed.items():
        lines.append(f"{nodes[0].label}{f' and {len(nodes) - 1} more' if len(nodes) > 1 else ''}: {message}")
    if unlisted := len(failed) - sum(map(len, listed.values())):
        lines.append(f"The other {unlisted} failures are in the journal, {journal.directory}/journal.")
    return "\n".join(lines)


def is_hopeless(state: TreeState) -> bool:
    """Running the failed nodes again would change nothing."""
    return bool(state.closed) or all(node.failure and node.failure.verdict == "fail" for node in state.failed.values())


async def log_all_output(journal: Journal, log: Log) -> None:
    """The end of each succeeded node's stdout and stderr, up to the connection's ``log_limit``."""
    log = discreet(log, journal.state.secrets)
    budget = journal.site.settings.log_limit * MIB
    nodes = [node for node in journal.state.nodes if node.stage is Stage.COMMITTED and node.directory]
    for start in range(0, len(nodes), _NODES_PER_READ):
        streams = [
            (node, name)
            for node in nodes[start:][:_NODES_PER_READ]
            for name in (job_directory.STDOUT, job_directory.STDERR)
        ]
        tails = await journal.site.read(
            [Slice(f"{node.directory}/{name}", -TAIL_BYTES, TAIL_BYTES) for node, name in streams]
        )
        for (node, name), tail in zip(streams, tails, strict=True):
            if text := last_lines(tail):
                if (budget := budget - len(text)) < 0:
                    log.warning("The connection's log_limit is reached. The rest is in %s/jobs", journal.directory)
                    return
                log.info("%s, %s (%s/%s):\n%s", node.label, name, node.directory, name, text)
