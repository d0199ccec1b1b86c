"""`airflow batch` in this process, through Airflow's own parser."""

import json
from dataclasses import dataclass

from airflow.cli import cli_parser


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return json.loads(self.out.splitlines()[-1])  # pytest keeps Airflow's log on stdout


@dataclass
class Terminal:
    conn_id: str
    capture: object

    def __call__(self, name, *words, conn_id=None):
        argv = ["batch", name, "--conn-id", conn_id or self.conn_id, *map(str, words)]
        args = cli_parser.get_parser().parse_args(argv)
        self.capture.readouterr()
        code, message = 0, ""
        try:
            args.func(args)
        except SystemExit as ending:
            code, message = (1, ending.code) if isinstance(ending.code, str) else (ending.code, "")
        out, err = self.capture.readouterr()
        return Ran(code, out, err + message)

    def rows(self, name, *words, code=0, **options):
        ran = self(name, "-o", "json", *words, **options)
        assert ran.code == code, ran
        return ran.rows
