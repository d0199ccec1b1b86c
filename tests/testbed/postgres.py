"""A throw-away PostgreSQL server from Debian's packages."""

import shutil
import signal
from contextlib import closing
from pathlib import Path

import psycopg2

from tests.testbed import machine
from tests.testbed.service import Service
from tests.testbed.waiting import wait_for

AS_POSTGRES = {"user": "postgres", "group": "postgres", "extra_groups": []}
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "synchronous_commit": "off",
    "full_page_writes": "off",
    "jit": "off",
    "max_connections": 200,
}


def _program(name):
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))


class Postgres:
    def __init__(self, directory, port):
        self.port = port
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        self.service = Service(directory, "postgres")
        self._data = directory / "postgres"

    def start(self):
        machine.install_packages("postgresql")
        self._data.mkdir()
        shutil.chown(self._data, "postgres")
        initdb = [_program("initdb"), "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C", self._data]
        machine.run(*initdb, cwd="/", **AS_POSTGRES)
        settings = [f"--{name}={value}" for name, value in SETTINGS.items()]
        self.service.start(_program("postgres"), "-D", self._data, "-p", self.port, *settings, **AS_POSTGRES)
        wait_for(lambda: "ready to accept connections" in self.service.log(), 60, "postgres", details=self.service.tail)

    def stop(self):
        self.service.stop(signal.SIGQUIT)
        shutil.rmtree(self._data, ignore_errors=True)

    def sql(self, query, *parameters):
        """Run and commit a statement, and return its rows as tuples."""
        with closing(psycopg2.connect(self.url)) as connection, connection, connection.cursor() as cursor:
            cursor.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def dump(self):
        return machine.run(_program("pg_dump"), self.url).stdout

    def restore(self, dump):
        machine.run(_program("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", self.url, input=dump)
