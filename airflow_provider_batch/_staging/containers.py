"""Running a job's command in an image, with Apptainer or a runtime that takes its options."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Collection

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.staged_paths import outermost
from airflow_provider_batch._schedulers.base import Scheduler

INSIDE = ".batch/inside.sh"
_MOST_MOUNTS = 50
_DEFAULT_COMMAND = "apptainer exec"

# --mount reads CSV, and so takes the commas and colons that --bind would split a path at. Singularity has it from 3.9.
# Slurm sets the variables of both makers of GPUs, so the devices must tell which it is.
_OPTIONS = r"""
batch_options=(--pwd "$PWD") batch_mounted=()
for batch_path in "$_CONDOR_SCRATCH_DIR" "$batch_root" "${BATCH_TEMP_DIR%/*}" "$PWD" "$BATCH_CHECKPOINT_DIR" \
    "${batch_referred[@]}" "${batch_own_paths[@]}"; do
    for batch_above in "${batch_mounted[@]}"; do [[ $batch_path/ != "$batch_above"/* ]] || continue 2; done
    [ -e "$batch_path" ] && [ "$batch_path" != / ] || continue
    batch_mounted+=("$batch_path")
    [[ $batch_path == *[,:\"\\]* ]] || { batch_options+=(--bind "$batch_path"); continue; }
    batch_path=${batch_path//\"/\"\"}
    batch_options+=(--mount "type=bind,\"src=$batch_path\",\"dst=$batch_path\"")
done
if [ -z "$batch_gpus$SLURM_JOB_GPUS$_CONDOR_AssignedGPUs" ]; then :
elif [ -e /dev/kfd ] && [ ! -e /dev/nvidiactl ]; then batch_options+=(--rocm)
else batch_options+=(--nv); fi
"""
# The image's own variables beat the host's, and a runtime may pass on none at all.
_RESTORE_VARIABLES = f"""\
export BATCH_DIR=$1 BATCH_RESULT=$1/{job_directory.RESULT} BATCH_SPAWN=$1/{job_directory.SPAWN}; shift
[ ! -e "$BATCH_DIR/.batch/checkpoint.env" ] || . "$BATCH_DIR/.batch/checkpoint.env" || exit 125
[ ! -e "${{0%/*}}/env.sh" ] || . "${{0%/*}}/env.sh" || exit 125
[ ! -e "$BATCH_DIR/{job_directory.NODE}" ] || . "$BATCH_DIR/{job_directory.NODE}" || exit 125
"""
# `env` may set a PATH that is meant for the image, and has no runtime in it.
BEFORE_VARIABLES = "batch_host_path=$PATH"


def container_command(spec: JobSpec, scheduler: Scheduler) -> str | None:
    """Shell text with which the job enters its image; None if it has none, or if the scheduler does that."""
    if spec.container is None:
        return None
    settings = scheduler.settings
    if scheduler.runs_containers and not (settings.container_command and spec.kind.is_wrapped):
        return None
    if not spec.kind.is_wrapped:
        raise InvalidInput(f"container with {spec.kind} needs an HTCondor pool, which {settings.conn_id!r} is not.")
    command = (settings.container_command or _DEFAULT_COMMAND).strip()
    return command if len(command.split()) > 1 else f"{command} exec"


def entering(spec: JobSpec, command: str, referred: Collection[str]) -> str:
    """Shell lines that replace the shell with ``INSIDE``, in the image."""
    gpus = spec.resources.gpus or ""
    return (
        f"set +eu; PATH=$PATH:$batch_host_path batch_root=${{0%/*/*}} batch_gpus={gpus} "
        f"batch_referred=({shlex.join(_mounts_for(referred))}){_OPTIONS}"
        f'exec {command} "${{batch_options[@]}}" {shlex.quote(str(spec.container))} '
        f'bash "$batch_root/{INSIDE}" "$BATCH_DIR"'
    )


def _mounts_for(paths: Collection[str]) -> list[str]:
    """The files themselves, so that nothing of the image is hidden. For many, directories further and further up."""
    mounts = outermost(path[: path.rindex("/", 0, path.index("\n"))] if "\n" in path else path for path in paths)
    while len(mounts) > _MOST_MOUNTS and (deepest := max(path.count("/") for path in mounts)) > 1:
        mounts = outermost(posixpath.dirname(path) if path.count("/") == deepest else path for path in mounts)
    return mounts


def inside(payload: str) -> str:
    return f"{_RESTORE_VARIABLES}{payload}\n"
