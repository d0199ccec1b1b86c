"""One way to reach one scheduler of the test site, or the local one."""

import pytest

from airflow_provider_batch import testing
from airflow_provider_batch.testing._backend import Gate as Gate


class Backend(testing.Backend):
    """``site`` is None for the local backend."""

    def __init__(self, kind, directory, monkeypatch, site=None, ssh=False, extra=None, fields=None):
        self.site, self.ssh = site, ssh
        super().__init__(kind, directory, monkeypatch, extra=extra, fields=fields)

    def connection(self, **extra):
        extra = super().connection(**extra)["extra"]
        if self.site is None:
            return {"conn_type": self.kind, "extra": {"slots": 16, **extra}}
        return {**self.site.connection(self.kind, ssh=self.ssh, **extra), **self.fields}


def on(*names):
    """Run a test that uses the ``backend`` fixture on these backends only."""
    return pytest.mark.parametrize("backend", names, indirect=True)
