"""The names of the files in a job's directory. The wrapper, ``_runtime/run.sh``, uses the same ones."""

from __future__ import annotations

import re

from airflow_provider_batch._model.units import MIB

VERSION = 1
MAX_BYTES = 32 * MIB  # of each of our own files

STDOUT = "stdout"
STDERR = "stderr"

OURS = ".batch"
DESCRIPTION = ".batch/job.json"  # version, key, owner and spec
SUBMITTED = ".batch/submitted"  # what the scheduler was given
WATCH = ".batch/watch.json"  # the handle, each change of state, and the last status with its usage
SECRETS = ".batch/secrets.json"  # what the triggerer hides of the job's output; only if there is any
REPLACEMENT = ".batch/successor"  # the job that replaced this one; written once
REPLACEMENT_RELEASED = ".batch/successor-released"

WRAPPER = ".batch/run.sh"
COMMAND = ".batch/command.sh"
ITEM_COMMAND = ".batch/item.sh"  # of a pilot, whose own command runs this for each item
DISMISSED = ".batch/dismissed"  # tells a pilot that no more items will come
VARIABLES = ".batch/env.sh"
SCRIPT = ".batch/script"  # the user's sbatch script, or an uploaded submit file
NODE = ".batch/node.sh"  # the variables and the command of one item or node
LINK = ".batch/link.sh"  # with ``checkpoint``: where that is, and the job's number in its chain
PYTHON_RUNTIME = ".batch/python_job.py"
PYTHON_CALL = ".batch/call.json"  # the function, or its source, and its arguments
PYTHON_ITEM = ".batch/item.json"  # the first argument of one call of an array
PYTHON_LIBRARY = ".batch/lib"
SHARED_INPUTS = ".batch/inputs"  # of an array or a tree; each job gets links to them

RAN_IN = ".batch/cwd"  # with ``produces``: where a single job runs, if that is not its own directory
INCOMPLETE = ".batch/incomplete"  # the node itself did not find all that ``produces`` names
ONCE = ".batch/once"  # if present, a job that has succeeded does nothing when it is started again

STARTED = ".batch/started"
RESULT = ".batch/result"
SPAWN = ".batch/spawn"
EXIT_RECORD = ".batch/exit"

# With file transfer, the files of references arrive in a directory of this name, under their absolute paths. Links to
# them wait beside the job's directory, in DIRECTORY.carried: what is inside comes back, and would overwrite the files.
CARRIED = "carried"


def is_in_a_tree(directory: str | None) -> bool:
    """An array is kept as a tree too."""
    return bool(re.fullmatch(r".*/trees/[0-9a-f]+/jobs/[0-9a-f]+", directory or ""))
