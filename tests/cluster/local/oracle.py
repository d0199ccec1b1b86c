"""Runs users' files on a real scheduler and on the local backend, and records all that can be seen of each run."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from airflow_provider_batch import BatchHook, JobSpec
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._model.errors import InvalidInput, SubmitRefused
from airflow_provider_batch._model.handle import JobHandle, index_of
from airflow_provider_batch._site import control

FILES = Path(__file__).with_name("files")
REFUSED = "refused"
SCRIPT_ARGUMENTS = ["two words", "", "it's $HOME"]
EVENT_LOG = "job.log"  # the local backend writes none


@dataclass(frozen=True)
class Case:
    """A file, saved under `path` in a fresh copy of the project."""

    content: bytes
    path: str
    directory: str = "project"


def observe(site, kind, cases, monkeypatch):
    """What became of each case on a connection of this type. All are submitted, and then waited for, together."""
    work_dir = site.directory()
    connection = site.connection(kind, ssh=False, work_dir=work_dir, **({"slots": 4} if kind == "batch_local" else {}))
    conn_id = f"oracle_{work_dir.name}"
    monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(connection))
    hook = BatchHook(conn_id)
    projects = {name: _project(site.directory() / case.directory, case) for name, case in cases.items()}
    before = {name: _contents(project) for name, project in projects.items()}
    with ThreadPoolExecutor(3) as pool:
        submitted = pool.map(lambda name: _submit(hook, projects[name] / cases[name].path), cases)
        queued = {name: handle for name, handle in zip(cases, submitted, strict=True) if handle}
    try:
        verdicts = dict(zip(queued, hook.wait(queued.values(), timeout=300), strict=True))
    finally:
        hook.cancel(queued.values())
    handles = {name: JobHandle.from_json(handle) for name, handle in queued.items()}
    statuses = run_on_site(conn_id, lambda site: control.statuses(site, list(handles.values())))
    seen = dict.fromkeys(cases, REFUSED)
    for (name, handle), jobs in zip(handles.items(), statuses, strict=True):
        seen[name] = _observation(handle, verdicts[name], jobs, projects[name], before[name])
    return seen


def _project(directory, case):
    shutil.copytree(FILES / "project", directory)
    (directory / case.path).write_bytes(case.content)
    for path in (directory, *directory.rglob("*")):
        path.chmod(path.stat().st_mode | 0o666)  # the site's jobs run as another user
    return directory


def _submit(hook, path):
    is_script = path.suffix == ".sbatch"
    spec = JobSpec(script=str(path), args=SCRIPT_ARGUMENTS) if is_script else JobSpec(submit_file=str(path))
    try:
        return hook.submit(spec)
    except (InvalidInput, SubmitRefused):
        return None


def _observation(handle, verdict, jobs, project, before):
    def portable(text):
        text = text.replace(str(project), "PROJECT").replace(handle.directory, "JOB")
        return re.sub(rf"(?<=job-|ask-|med-){handle.job_id}\b", "ID", text)

    files = {name: text for name, text in _contents(project).items() if before.get(name) != text and name != EVENT_LOG}
    streams = {f"JOB/{name}": text for name, text in _contents(Path(handle.directory)).items() if ".batch" not in name}
    return {
        "verdict": (verdict.state, verdict.cause),
        "jobs": {index_of(job.job_id): _ending(job) for job in jobs},
        "requested": {index_of(job.job_id): job.requested for job in jobs},
        "files": {portable(name): portable(text) for name, text in (files | streams).items() if text or name in files},
    }


def _ending(job):
    return job.state, job.exit_code, None if job.cause == "launch" else job.signal  # Slurm makes up signal 53


def _contents(directory):
    return {
        str(path.relative_to(directory)): path.read_text(errors="replace")
        for path in directory.rglob("*")
        if path.is_file()
    }
