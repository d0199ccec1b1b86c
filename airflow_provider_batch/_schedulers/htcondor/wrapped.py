"""The submit commands that run our wrapper, with or without a shared file system."""

from __future__ import annotations

import posixpath
import re

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._schedulers.htcondor import quoting
from airflow_provider_batch._schedulers.htcondor.submit_file import Definitions

# HTCondor gives a job no PATH, and only some pools give it a HOME. Bash finds the home of whoever the job runs as.
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
_START = 'export HOME=~; exec "$BASH" "$@"'
# With no file transfer, HTCondor points the job at a copy of its proxy that is missing, or never renewed.
_USE_PROXY = '[ ! -r "$0" ] || export X509_USER_PROXY="$0"; '
# The whole directory comes back, so these copies would overwrite files that have moved on since they were sent.
_STALE = (job_directory.STDOUT, job_directory.STDERR, job_directory.WATCH)
_DROP_STALE = f'for name in {" ".join(_STALE)}; do rm -f -- "$0/$name"; done; '


def on_shared_files(submission: Submission, defined: Definitions) -> dict[str, str]:
    wrapper = f"{submission.directory}/{job_directory.WRAPPER}"
    proxy = defined.get("x509userproxy")
    start = (_USE_PROXY + _START, proxy) if proxy.startswith("/") else (_START, "bash")
    return _commands(submission, submission.directory, _quoted(*start, wrapper))


def with_file_transfer(submission: Submission, defined: Definitions, *, stream: bool) -> dict[str, str]:
    """The job's directory goes to the machine and back as a whole. The wrapper runs wherever it finds itself."""
    if submission.size is None:
        initial, name = posixpath.split(submission.directory)
        if re.search(r'[,\s"]', name):
            raise InvalidInput(f"HTCondor cannot transfer a directory named {name!r}.")
        sent = returned = quoting.text(name, "The job's directory")
        words = _quoted(_DROP_STALE + _START, name, f"./{name}/{job_directory.WRAPPER}")
    else:
        initial, returned = submission.directory, "$(Process)"
        sent = f"{posixpath.dirname(job_directory.WRAPPER)}, {returned}"
        words = f"{_quoted(_DROP_STALE + _START)} {returned} {_quoted(f'./{job_directory.WRAPPER}')}"
    lists = {"transfer_input_files": sent, "transfer_output_files": returned}
    streams = {name: "true" for name in ("stream_output", "stream_error") if stream and not defined.spelling(name)}
    return {
        **_commands(submission, initial, words),
        "should_transfer_files": "YES",
        **{name: ", ".join(filter(None, (ours, defined.values.get(name)))) for name, ours in lists.items()},
        **streams,
    }


def _quoted(*words: str) -> str:
    return quoting.words(words, "The job's directory")


def _commands(submission: Submission, initial_directory: str, words: str) -> dict[str, str]:
    index = "" if submission.size is None else " $(Process)"
    return {
        "executable": "/bin/bash",
        "transfer_executable": "false",
        "erase_output_and_error_on_restart": "false",
        "arguments": f'"-c {words}{index}"',
        "initialdir": quoting.text(initial_directory, "The job's directory"),
    }
