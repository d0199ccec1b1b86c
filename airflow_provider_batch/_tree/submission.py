"""One submission of ready nodes: which go, when they go, and what their jobs are given."""

from __future__ import annotations

import asyncio
import itertools
import json
import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from airflow_provider_batch._jobs.chains import link_for
from airflow_provider_batch._jobs.submit import Order
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.checkpoint import Link
from airflow_provider_batch._model.key import new_tree_key, token_of
from airflow_provider_batch._model.references import ReferenceWord, is_reference, references_in, with_references
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._model.work import digest, needs_index
from airflow_provider_batch._staging.python.code import code_files, python_command
from airflow_provider_batch._staging.words import exports, json_word, shell_word, shell_words
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.journal import Journal, shipped_code
from airflow_provider_batch._tree.nodes import Node, Stage
from airflow_provider_batch._tree.state import TreeState

CHILD_RESULTS = ".batch/child_results.json"

MAX_NODES_PER_SUBMISSION = 10_000
_SECONDS_PER_JOB_IN_FLIGHT = 0.25


def choose(state: TreeState, most: int) -> tuple[list[Node], int | None]:
    """The next nodes to submit together within the tree's limit, and how many of them may run at once."""
    room, max_running = state.room, state.definition.max_running
    for request, group in state.ready.items():
        if state.is_for_pilots(request):
            continue
        count, throttle = min(len(group), most), None
        if room is not None and max_running is None:
            count = min(count, room // state.weight_of(request))
        elif room is not None and max_running and count > room:
            # The throttle holds for the submission's whole life, so wait until it can be nearly the full one.
            count, throttle = (count, room) if room >= math.ceil(max_running * 0.75) else (0, None)
        if count > 0:
            return list(itertools.islice(group.values(), count)), throttle
    return [], None


class SubmitDelay:
    """``until`` is when the present wait ends, unless jobs end before that. No wait lasts beyond ``longest``."""

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._since = self.until = math.inf

    def lets_go(self, chosen: int, counts: Mapping[Stage, int], now: float) -> bool:
        """Whether to submit now the ``chosen`` nodes, of those that are ready."""
        if not chosen:
            self._since = self.until = math.inf
            return False
        self._since = min(self._since, now)
        self.until = self._since + min(self._longest, counts[Stage.CLAIMED] * _SECONDS_PER_JOB_IN_FLIGHT)
        if now < self.until:
            return False
        # Those that did not fit into this submission have waited already.
        self._since, self.until = -math.inf if chosen < counts[Stage.READY] else math.inf, math.inf
        return True


def unused_key(journal: Journal, this: Try) -> tuple[str, str]:
    """For a new submission, with its directory."""
    deployment, tree = journal.site.settings.deployment, journal.directory
    keys = iter(lambda: new_tree_key(deployment, this.owner, this.number, tree), None)
    key = next(each for each in keys if token_of(each) not in journal.state.tokens)
    return key, f"{tree}/jobs/{token_of(key)}"


async def child_results(journal: Journal, nodes: Iterable[Node]) -> dict[int, list[object]]:
    """For each follow-on among these, by its id."""
    children = {node.id: node.parent.children for node in nodes if node.head and node.parent}
    loaded = iter(await journal.results([child.result for each in children.values() for child in each]))
    return {own: [next(loaded) for _ in each] for own, each in children.items()}


async def order_for(journal: Journal, this: Try, nodes: Sequence[Node], throttle: int | None) -> Order:
    definition, tree = journal.state.definition, journal.directory
    modules = await shipped_code(journal) if any("function" in node.work for node in nodes) else {}
    results = await child_results(journal, nodes)
    return Order(
        shared_spec(definition, nodes[0].request.resources),
        this.owner,
        *unused_key(journal, this),
        size=len(nodes) if len(nodes) > 1 else None,
        max_running=throttle,
        avoid_nodes=nodes[0].request.avoid_nodes,
        files=await asyncio.to_thread(_node_files, definition, tree, nodes, modules, results),
        shares=tree,
        own_paths=[paths_for(node, results.get(node.id)) for node in nodes],
        links=[await link_of(journal, node) for node in nodes if definition.spec.checkpoint],
        what=f" for {nodes[0].label}" + (f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""),
    )


async def link_of(journal: Journal, node: Node) -> Link:
    """An item's directory is named for its work, so that a new journal finds it too."""
    definition, name = journal.state.definition, str(node.id)
    if definition.is_array:
        name = node.work.get("key") or f"{node.index}-{digest(node.work)[:12]}"
    ours = f"{definition.checkpoints or f'{journal.directory}/checkpoints'}/{name}"
    return await link_for(journal.site, definition.spec, ours, node.chain, node.index)


def paths_for(node: Node, child_results: object) -> list[str]:
    given = node.work.get("value") if "item" in node.work else [node.work, child_results]
    return [reference["path"] for reference in references_in(given)]


def shared_spec(definition: Definition, resources: Resources) -> JobSpec:
    spec = definition.spec.with_resources(resources)
    setup = "\n".join(filter(None, (f'. "$BATCH_DIR/{job_directory.NODE}" || exit 125', str(spec.setup or ""))))
    return replace(spec, setup=setup, command=spec.command if definition.is_array else 'eval "$batch_command"')


def _node_files(
    definition: Definition, tree: str, nodes: Sequence[Node], modules: Mapping[str, str], results: Mapping[int, object]
) -> dict[str, bytes]:
    """By path relative to the submission's directory. A single node is no array, and has that directory to itself."""
    texts, has_index = {job_directory.ONCE: ""}, needs_index(definition.spec)
    if any("function" in node.work for node in nodes):
        texts |= code_files(modules)
    for index, node in enumerate(nodes):
        own = own_files(definition, tree, node, results, has_index)
        texts |= {f"{index}/{path}" if len(nodes) > 1 else path: text for path, text in own.items()}
    return {path: to_bytes(text) for path, text in texts.items()}


def own_files(
    definition: Definition, tree: str, node: Node, results: Mapping[int, object], has_index: bool
) -> dict[str, str]:
    """Those in the directory of one item or node."""
    if definition.is_array:
        return _item_files(definition.spec, node, has_index)
    return _tree_node_files(definition, tree, node, results)


def temp_directory(tree: str, head_id: int) -> str:
    return f"{tree}/tmp/{head_id}"


def _item_files(spec: JobSpec, node: Node, has_index: bool) -> dict[str, str]:
    value = node.work.get("value", node.work["item"])
    index = f"export BATCH_INDEX={node.index}\n" if has_index else "unset BATCH_INDEX\n"
    if spec.is_function:
        return {job_directory.NODE: index, job_directory.PYTHON_ITEM: json.dumps(value)}
    value = ReferenceWord.of(value) if is_reference(value) else value
    return {
        job_directory.NODE: f"{index}export BATCH_ITEM={(shell_word if isinstance(value, str) else json_word)(value)}\n"
    }


def _tree_node_files(definition: Definition, tree: str, node: Node, results: Mapping[int, object]) -> dict[str, str]:
    work, texts = node.work, {}
    own = with_references({name: work[name] for name in ("command", "env") if name in work}, ReferenceWord.of)
    lines = exports({**own.get("env", {}), "BATCH_TEMP_DIR": temp_directory(tree, (node.head or node).id)})
    # A purge takes the directory above, which is often empty.
    lines.append('[ -d "${BATCH_TEMP_DIR%/*}" ] || command mkdir "${BATCH_TEMP_DIR%/*}" 2>/dev/null')
    if node.id in results:
        texts[CHILD_RESULTS] = json.dumps(results[node.id])
        lines.append(f'export BATCH_CHILD_RESULTS="$BATCH_DIR/{CHILD_RESULTS}"')
    if "function" in work:
        texts[job_directory.PYTHON_CALL] = json.dumps(
            {name: work[name] for name in ("function", "args", "kwargs") if name in work}
        )
        command = python_command(definition.python, bool(definition.spec.requirements))
    else:
        command = own["command"] if isinstance(own["command"], str) else f"exec -- {shell_words(own['command'])}"
        lines.append('command mkdir "$BATCH_TEMP_DIR" 2>/dev/null')
    lines.append(f"batch_command={shlex.quote(command)}")
    return {**texts, job_directory.NODE: "\n".join(lines) + "\n"}
