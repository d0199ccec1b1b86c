"""The wrapper of one submission: ``run.sh``, with the parts that its jobs need in place of its ``: name`` lines."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from functools import cache
from importlib import resources

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.checkpoint import Link
from airflow_provider_batch._model.products import patterns_in
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._model.text import to_bytes

# srun signals every process of its step. Programs that catch the signal still do.
_SHIELD = ".batch/step.sh"


@cache
def runtime_file(name: str) -> bytes:
    return resources.files("airflow_provider_batch._runtime").joinpath(name).read_bytes()


def wrapper_files(rendered: Rendered, ran_in: str | None) -> dict[str, bytes]:
    """``ran_in`` is where the job's products are, if not in its own directory."""
    spec, umask = rendered.submission.spec, rendered.submission.umask
    checkpoint, files = spec.checkpointing, {}
    parts = dict.fromkeys(("checkpoint", "warning", "after checkpoint"), b"")
    parts |= {
        "umask": f"umask {umask}\n".encode() if umask else b"",
        "products": to_bytes(_product_check(spec, ran_in)),
    }
    if signal := checkpoint.signal if checkpoint else rendered.warning:
        parts["checkpoint"] = _assignments(
            _signal_name=signal, _warns_on_stop=bool(checkpoint), _warn_at="", _kill_at=""
        )
        parts["checkpoint"] += (
            f'[ -z "$SLURM_TASK_PID" ] || export BATCH_BASH_ENV=$BASH_ENV BASH_ENV=$_root/{_SHIELD}\n'
        ).encode()
        parts["warning"] = runtime_file("warning.sh")
        files[_SHIELD] = (
            f"[ -z \"${{SLURM_STEP_ID-}}\" ] || trap '' {signal}\n"
            '[ ! -r "${BATCH_BASH_ENV-}" ] || . "$BATCH_BASH_ENV"\n'
        ).encode()
    if checkpoint:
        parts["checkpoint"] += _assignments(
            _continue_code=checkpoint.exit_code,
            _before=int(checkpoint.before.total_seconds()),
            _walltime=int(rendered.walltime.total_seconds()) if rendered.walltime else "",
            _transfers=rendered.transfers,
        )
        parts["checkpoint"] += runtime_file("checkpoint.sh")
        parts["after checkpoint"] = b"_after_checkpoint\n"
    wrapper = runtime_file("run.sh")
    for name, text in parts.items():
        wrapper = wrapper.replace(f"\n: {name}\n".encode(), b"\n" + text)
    return {**files, job_directory.WRAPPER: wrapper}


def pilot_script(spec: JobSpec, settings: Mapping[str, object]) -> bytes:
    assigned = _assignments(**{f"_{name}": value for name, value in settings.items()})
    script = runtime_file("pilot.sh").replace(b": products\n", to_bytes(_product_check(spec, None) or "\n"))
    return script.replace(b": settings\n", assigned, 1)


def _assignments(**values: object) -> bytes:
    words = {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in values.items()}
    return to_bytes(" ".join(f"{name}={shlex.quote(word)}" for name, word in words.items()) + "\n")


def link_file(link: Link) -> bytes:
    return _assignments(_home=link.directory, _is_users=link.is_users, _link=link.number)


def _product_check(spec: JobSpec, ran_in: str | None) -> str:
    """What the node itself does not find is not worth waiting for on the submit host."""
    if not spec.produces:
        return ""
    place = shlex.quote(ran_in) if ran_in else '"$BATCH_DIR"'
    return (
        f"(cd -- {place} && shopt -s globstar && for _each in {shlex.join(patterns_in(spec.produces))}; do "
        f'[ -e "./$_each" ] || compgen -G "./$_each" || exit; done) >/dev/null || '
        f': >"$BATCH_DIR/{job_directory.INCOMPLETE}"\n'
    )
