"""A real Apptainer from conda-forge, and a small image, at the same paths here and on the site."""

import fcntl
import os
import re
import shutil
from pathlib import Path

from tests.testbed import machine

HOME = Path(os.environ.get("TESTBED_DIR", "/srv/batch-testbed"), "containers")
PROGRAM = HOME / "apptainer/bin/apptainer"
IMAGE = HOME / "image"
# What HTCondor's jobs need for our wrapper, and the tests for their own commands.
_PROGRAMS = (
    "bash",
    "sh",
    "cat",
    "cp",
    "date",
    "mkdir",
    "mkfifo",
    "mktemp",
    "mv",
    "rm",
    "sleep",
    "touch",
    "wc",
    "python3",
)
_RECIPE = """\
Bootstrap: scratch
%setup
    cd "$APPTAINER_ROOTFS" && cp -R {files}/. . && ln -s usr/bin bin && touch in-image etc/passwd etc/group
%environment
    export FROM_IMAGE=image CONTESTED=image
"""


def install(site):
    """Needs the site's own programs for the image, whose ``/in-image`` tells it from any host."""
    HOME.mkdir(parents=True, exist_ok=True)
    with HOME.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete := HOME / "complete").exists():
            if not shutil.which("micromamba"):
                raise machine.Unavailable("the container tests need micromamba, to install Apptainer")
            shutil.rmtree(HOME)
            prefix = PROGRAM.parents[1]
            machine.run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "apptainer", timeout=900)
            _build_image(site)
            complete.touch()
    if not (on_site := site.path(str(HOME))).exists():
        machine.run("cp", "-al", HOME, on_site)


def _build_image(site):
    programs = [f"/usr/bin/{name}" for name in _PROGRAMS]
    library = site.user("python3", "-c", "import os; print(os.path.dirname(os.__file__))").stdout.strip()
    shared = set(re.findall(r"(/\S+) \(0x", site.user("ldd", *programs).stdout))
    scratch = site.directory()
    site.user("cp", "-RL", "--parents", *programs, *shared, library, scratch)
    (recipe := HOME / "image.def").write_text(_RECIPE.format(files=scratch))
    machine.run(PROGRAM, "build", "--notest", "--sandbox", IMAGE, recipe)
