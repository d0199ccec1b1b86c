"""The texts that go with a job: its output, its result, its script and what the scheduler was given."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.files import Content, Slice
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch.ui._jobs import Job
from airflow_provider_batch.ui._labels import script_of
from airflow_provider_batch.ui._masking import Mask, without_environment
from airflow_provider_batch.ui._terminal import as_last_seen, masked_in_colour, plain

SHOWN_BYTES = 64 * 1024
RESULT = "Result"
_BYTES_WITH_A_BAR = 2 * MIB
_LEAST_UPDATES_OF_A_BAR = 20

# Arguments: a pilot's directory, an item's number and a stream. Prints what the item's last run there wrote to it.
_FROM_A_PILOTS_LOG = r"""
cd -- "$1" && LC_ALL=C awk -v head="==> #$2, $3 <==" '
    FNR == 1 { ours = 0 }
    /^==> #[0-9]+, .* <==$/ { ours = $0 == head; if (ours) text = ""; next }
    ours { text = text $0 "\n" }
    END { printf "%s", text }' output.*
"""


async def texts_of(
    site: Site, job: Job, node: Node | None, journal: Journal | None, mask: Mask
) -> list[dict[str, Any]]:
    payload = job_directory.SCRIPT if {"script", "local_script"} & set(job.spec or ()) else job_directory.COMMAND
    places = [(job.handle.directory, payload), (job.handle.directory, job_directory.SUBMITTED)]
    places.append((job.directory, job_directory.RESULT))
    script, submitted, result = await site.read([Slice(f"{where}/{name}", 0, SHOWN_BYTES) for where, name in places])
    stdout, stderr = await (_logged(site, job, node) if node and job.place == "" else _output(site, job))
    if node and journal and job.place == "" and node.result is not None:  # its pilot passed it on, and kept no file
        result = as_content((await journal.results([node.result]))[0])
    texts = [
        _end_of("stdout", stdout, mask),
        _end_of("stderr", stderr, mask),
        start_of(RESULT, result, mask),
        _text("Script", mask(script_of(node.work, job.spec or {}))) if node else start_of("Script", script, mask),
        start_of("Submission", submitted, lambda text: mask(without_environment(text))),
    ]
    return [each for each in texts if each["text"] or each["is_cut"] or each["name"] in ("stdout", "stderr")]


def as_content(value: object) -> Content:
    data = json.dumps(value, indent=1, ensure_ascii=False).encode(errors="replace")
    return Content(data[:SHOWN_BYTES], len(data))


async def _output(site: Site, job: Job) -> list[Content | None]:
    handle, status = job.handle, job.notes.status
    own = job.directory if job.place else handle.directory_of(status.job_id if status else handle.members[0])
    paths = [getattr(status, name, None) or f"{own}/{name}" for name in (job_directory.STDOUT, job_directory.STDERR)]
    ends = await site.read([Slice(path, -SHOWN_BYTES, SHOWN_BYTES) for path in paths])
    for index, end in enumerate(ends):  # a progress bar must not push the rest out of view
        if end and end.size > SHOWN_BYTES and end.data.replace(b"\r\n", b"").count(b"\r") >= _LEAST_UPDATES_OF_A_BAR:
            [ends[index]] = await site.read([Slice(paths[index], -_BYTES_WITH_A_BAR, _BYTES_WITH_A_BAR)])
    return ends


async def _logged(site: Site, job: Job, node: Node) -> list[Content | None]:
    number = str(node.index if "item" in node.work else node.id)
    streams = (job_directory.STDOUT, job_directory.STDERR)
    answers = [await files.shell(site.transport, _FROM_A_PILOTS_LOG, job.directory, number, name) for name in streams]
    return [Content(each.stdout[-SHOWN_BYTES:], len(each.stdout)) for each in answers]


def _end_of(name: str, content: Content | None, mask: Mask) -> dict[str, Any]:
    """Here and in ``start_of``: a line that was cut may hold part of a secret, which no mask would find."""
    data, is_cut = (content.data, content.size > len(content.data)) if content else (b"", False)
    if is_cut:
        data = data[min((place for end in b"\r\n" if (place := data.find(end)) >= 0), default=len(data)) + 1 :]
    text = as_last_seen(data.decode(errors="replace"))
    if len(text) > SHOWN_BYTES:
        text, is_cut = text[-SHOWN_BYTES:].partition("\n")[2], True
    shown = _text(name, mask(plain(text)), is_cut=is_cut)
    return shown | {"in_colour": masked_in_colour(text, mask)} if "\x1b" in text else shown


def start_of(name: str, content: Content | None, mask: Callable[[str], str]) -> dict[str, Any]:
    text = content.data.decode(errors="replace") if content else ""
    is_cut = bool(content and content.size > SHOWN_BYTES)
    return _text(name, mask(text.rpartition("\n")[0] if is_cut else text), is_cut=is_cut)


def _text(name: str, text: str, *, is_cut: bool = False) -> dict[str, Any]:
    return {"name": name, "text": text, "is_cut": is_cut}
