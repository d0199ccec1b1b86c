"""Environments that are built over SSH, by a Python with no installer of its own, and used on the nodes."""

import sys
from pathlib import Path

import pytest

from airflow_provider_batch import JobSpec
from airflow_provider_batch._airflow.connections import run_on_site
from airflow_provider_batch._staging.python import environments
from airflow_provider_batch._staging.python.environments import BeingBuilt, BuildFailed, with_environment
from tests.testbed.backend import on
from tests.testbed.trees import Transcript
from tests.testbed.wheels import GatedInstaller, add_pip, make_wheel

COMMAND = '"$BATCH_ENVIRONMENT/bin/python" -c "import tiny; print(tiny.VERSION)"'


def with_built(conn_id, spec, meanwhile=lambda: None):
    log = Transcript()
    with pytest.raises(BeingBuilt) as pending:
        run_on_site(conn_id, lambda site: with_environment(site, spec, log))
    meanwhile()
    run_on_site(conn_id, lambda site: environments.wait_for_build(site, pending.value.build, log))
    run_on_site(conn_id, lambda site: environments.check_build(site, pending.value.build))
    return run_on_site(conn_id, lambda site: with_environment(site, spec, log))


def output_of(backend, spec):
    status = backend.run(spec.command, task_env=spec.task_env)
    return Path(status.directory, "stdout").read_text()


@on("slurm-ssh")
def test_python_without_ensurepip_asks_for_pips_wheel_and_then_uses_it(backend):
    make_wheel(wheels := backend.directory / "wheels", "tiny", "2.5")
    spec = JobSpec(command=COMMAND, requirements=["--no-index", f"--find-links {wheels}", "tiny"])
    with pytest.raises(BuildFailed, match="neither ensurepip nor pip"):
        with_built(backend.conn_id, spec)
    add_pip(wheels)
    assert output_of(backend, with_built(backend.conn_id, spec)) == "2.5\n"


@on("htcondor-ssh")
def test_build_outlives_the_login_that_started_it(backend, site):
    installer = GatedInstaller(backend.directory)

    def end_the_login():
        installer.gate.wait_started()
        with site.stopped("sshd"):
            installer.gate.open()

    conn_id = backend.connect(login_setup=installer.login_setup)
    spec = with_built(conn_id, JobSpec(command=COMMAND, requirements=["tiny"]), end_the_login)
    assert (output_of(backend, spec), installer.gate.starts) == ("1.0\n", 1)


@on("local")
def test_local_job_runs_in_its_environment(backend):
    installer = GatedInstaller(backend.directory)
    spec = JobSpec(command=COMMAND, requirements=["tiny"], python=[sys.executable])
    spec = with_built(backend.connect(login_setup=installer.login_setup), spec, installer.gate.open)
    assert output_of(backend, spec) == "1.0\n"
