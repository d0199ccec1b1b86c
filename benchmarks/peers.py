"""The other tools, each installed from PyPI into an environment of its own."""

import sys
import sysconfig
from pathlib import Path

from tests.testbed import machine

REQUIREMENTS = {
    "submitit": "submitit==1.5.4",
    "toil": "toil==9.6.0",
    "snakemake": "snakemake==9.27.2",
    "ssh": "apache-airflow-providers-ssh==7.0.1",
    "hyperqueue": "hyperqueue==0.27.0",
    "parsl": "parsl==2026.11.30",
    "numpy": "numpy==2.4.6",
}
_PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def on_site(site, peer):
    """The Python of an environment on the site's share. The site has no network, so the wheels are fetched here."""
    directory = site.directory()
    python, wheels = directory / "env/bin/python", directory / "wheels"
    version = site.user("python3", "-c", "import platform; print(platform.python_version())").stdout.strip()
    wanted = ["--python-version", version, "--only-binary=:all:", "pip", REQUIREMENTS[peer]]
    machine.run(*_PIP, "download", "--dest", wheels, *wanted, timeout=900)
    site.user("python3", "-m", "venv", "--without-pip", directory / "env")
    pip = next(wheels.glob("pip-*.whl")) / "pip"
    site.user(python, pip, "--isolated", "install", "--no-index", "--find-links", wheels, REQUIREMENTS[peer])
    return python


def run_on_loopback(site, *argv, cwd):
    """As the site's user, in a network that has only loopback, since HyperQueue's server listens on every address."""
    as_user = ["setpriv", "--reuid", site.ssh.user, "--regid", site.ssh.user, "--init-groups"]
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    site.root(*isolated, *as_user, "env", f"HOME={cwd}", *argv, cwd=cwd, timeout=1800)


def on_this_machine(site, *peers):
    """The directory of its programs."""
    machine.run(sys.executable, "-m", "venv", environment := site.directory())
    machine.run(environment / "bin/python", *_PIP[1:], "install", *(REQUIREMENTS[each] for each in peers), timeout=900)
    return environment / "bin"


def beside_airflow(site, peer):
    """A directory for Airflow's PYTHONPATH, with the provider and what it needs beyond our own environment."""
    environment = site.directory()
    machine.run(sys.executable, "-m", "venv", "--without-pip", environment)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (packages / "airflow.pth").write_text(sysconfig.get_path("purelib"))
    machine.run(environment / "bin/python", *_PIP[1:], "install", REQUIREMENTS[peer], timeout=900)
    return packages
