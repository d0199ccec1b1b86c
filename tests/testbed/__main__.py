"""`python -m tests.testbed` keeps a site and an Airflow up until interrupted; test runs meanwhile use them."""

import signal

from tests.testbed.airflow import Airflow
from tests.testbed.site import Site

signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    with Site() as site, Airflow(site) as airflow:
        print(f"Airflow is at {airflow.url} (admin, admin), its logs in {airflow.home}. Ctrl-C stops it.", flush=True)
        signal.pause()
except KeyboardInterrupt:
    pass
