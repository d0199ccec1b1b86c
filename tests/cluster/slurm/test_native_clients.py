"""What only slurmrestd and pyslurm do, and tokens."""

import logging
import socket

import pytest

from airflow_provider_batch._model.errors import AccessDenied, InvalidInput, Outage, SubmitRefused
from tests.testbed.waiting import wait_for


@pytest.fixture
def rest(connect, site):
    return lambda **extra: connect(**{"client": "rest", "rest_url": site.rest_url, **extra})


@pytest.mark.parametrize("name", ["rest", "pyslurm"])
def test_what_a_client_cannot_do_is_refused_by_name(rest, site, name):
    slurm = rest(client=name, token=site.jwt)
    with pytest.raises(InvalidInput, match="script needs client=cli"):
        slurm.prepare(source="#!/bin/sh\ntrue\n")
    with pytest.raises(InvalidInput, match="--switches needs client=cli"):
        slurm.prepare("true", options={"switches": 1})


@pytest.mark.parametrize("how", [{"client": "rest"}, {"client": "cli", "ssh": True}], ids=["rest", "cli"])
def test_rejected_token_is_named_never_shown_and_replaced_by_token_command(rest, site, shared_dir, caplog, how):
    caplog.set_level(logging.DEBUG)
    forged = site.jwt[:-8] + "A" * 8
    without_command = rest(token=forged, **how)
    unknown = [without_command.scheduler.handle_for("999999")]
    for call in (
        without_command.version,
        lambda: without_command.cancel(unknown, ""),
        lambda: without_command.held("true"),
    ):
        with pytest.raises(AccessDenied) as error:
            call()
        assert forged not in str(error.value)

    renewing = rest(token=forged, token_command=f"echo >> {shared_dir}/runs; scontrol token", **how)
    assert renewing.version().startswith("Slurm 2")
    assert renewing.query(unknown).statuses == [{}]
    assert (shared_dir / "runs").read_text() == "\n"
    assert "eyJ" not in caplog.text


def test_token_is_renewed_as_it_ages(rest, shared_dir):
    slurm = rest(token_command=f"echo >> {shared_dir}/runs; scontrol token lifespan=3")
    wait_for(lambda: slurm.version() and len((shared_dir / "runs").read_text()) >= 2)


def test_failing_token_command_is_named(rest):
    with pytest.raises(AccessDenied, match=r"token_command failed with exit code 4\. vault is sealed"):
        rest(token_command="echo vault is sealed >&2; exit 4").version()


def test_unreachable_slurmrestd_made_no_job_and_is_no_empty_queue(rest, site):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        slurm = rest(rest_url=f"http://127.0.0.1:{unlistening.getsockname()[1]}", token=site.jwt)
        with pytest.raises(SubmitRefused) as refusal:
            slurm.held("true")
        assert not refusal.value.permanent
        with pytest.raises(Outage, match="Could not connect"):
            slurm.query([slurm.scheduler.handle_for("1")])


@pytest.mark.parametrize(
    ("module", "kind", "words"),
    [
        ("raise ModuleNotFoundError(name='pyslurm')", InvalidInput, "pyslurm is not installed"),
        ("raise ImportError('libslurm.so.44: cannot open')", InvalidInput, "does not match the Slurm library"),
        ("import os; os._exit(1)", Outage, "Check that this host has slurm.conf"),
        (
            "__version__ = '25.11.2'\nclass RPCError(Exception): pass\n"
            "class slurmctld:\n class Config:\n  version = '24.11.5'\n  load = classmethod(lambda cls: cls)",
            InvalidInput,
            "pyslurm 25.11.2 does not match the site's Slurm 24.11.5",
        ),
    ],
    ids=["missing", "other library", "exits", "other release"],
)
def test_unusable_pyslurm_is_explained(connect, tmp_path, monkeypatch, module, kind, words):
    (tmp_path / "pyslurm.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(kind, match=words):
        connect(client="pyslurm").version()
