"""
`python -m tests.released.regenerate` has the release write its samples anew. Use it only to add a case.

Without names it writes all. Ids and times differ each time, so name the new ones.
"""

import subprocess
import sys
import tempfile

from tests.released.release import PROJECT, unpack

with tempfile.TemporaryDirectory() as directory:
    env = {"LANG": "C.UTF-8", "PYTHONPATH": str(PROJECT), "AIRFLOW_HOME": f"{directory}/airflow"}
    # The current directory comes first on the path, so the package is the release's.
    command = [sys.executable, "-m", "tests.released.recorder", *sys.argv[1:]]
    sys.exit(subprocess.run(command, cwd=unpack(directory), env=env).returncode)
