"""What the testbed needs from the machine it runs on."""

import os
import subprocess
from pathlib import Path


class Unavailable(Exception):
    """This machine cannot run a part of the testbed; the text says why."""


def run(*argv, check=True, timeout=120, input=None, **options):
    """Run a command for its text output. Unlike CalledProcessError, a failure shows that output."""
    argv = [str(word) for word in argv]
    result = subprocess.run(argv, input=input or "", capture_output=True, text=True, timeout=timeout, **options)
    if check and result.returncode:
        raise RuntimeError(f"{argv} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


def require_root_on_debian():
    if os.geteuid() != 0:
        raise Unavailable("the testbed needs root")
    if not Path("/etc/debian_version").exists():
        raise Unavailable("the testbed needs Debian")


def require_namespaces():
    probe = run("unshare", "--mount", "--pid", "--uts", "--fork", "true", check=False)
    if probe.returncode:
        raise Unavailable(f"the testbed needs mount and PID namespaces ({probe.stderr.strip()})")


def install_packages(*names):
    run(Path(__file__).with_name("install-packages"), *names, timeout=900)
