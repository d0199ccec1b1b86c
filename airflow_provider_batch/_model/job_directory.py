"""The names of the files in a job's directory. The wrapper, ``_runtime/run.sh``, uses the same ones."""

from __future__ import annotations

VERSION = 1

STDOUT = "stdout"
STDERR = "stderr"

DESCRIPTION = ".batch/job.json"  # version, key, owner and spec
SUBMITTED = ".batch/submitted"  # what the scheduler was given
WATCH = ".batch/watch.json"  # the handle, each change of state, and the last status with its usage

WRAPPER = ".batch/run.sh"
COMMAND = ".batch/command.sh"
VARIABLES = ".batch/env.sh"
SCRIPT = ".batch/script"

STARTED = ".batch/started"
RESULT = ".batch/result"
SPAWN = ".batch/spawn"
EXIT_RECORD = ".batch/exit"
