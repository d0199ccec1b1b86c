"""Faults that hit every job at once. Each is over when its function returns."""

import time

from tests.testbed.waiting import wait_for

_COMMANDS = ("squeue", "sacct", "scontrol", "scancel", "sbatch", "condor_q", "condor_history", "condor_submit")
_IN_THEIR_PLACE = {"missing": 'echo "${0##*/}: command not found" >&2; exit 127', "hanging": "exec sleep 600"}


def inflict(fault, airflow, site, seconds):
    target, how = fault.split("_")
    if target == "commands":
        with site.replaced(_COMMANDS, _IN_THEIR_PLACE[how]):
            time.sleep(seconds)
        return
    if target != "triggerer":
        with getattr(site, how)(target):
            time.sleep(seconds)
        return
    old = airflow.triggerer
    {"stopped": old.stop, "killed": old.kill, "frozen": old.freeze}[how]()
    airflow.start_triggerer()
    if how == "frozen":
        elsewhere = "SELECT 1 FROM trigger JOIN task_instance ON trigger_id = trigger.id WHERE triggerer_id < %s"
        wait_for(lambda: not airflow.sql(elsewhere, newest_triggerer(airflow)), 300, "the hand-over", interval=1)
        old.thaw()
        time.sleep(seconds)
        airflow.restore_triggerer()


def newest_triggerer(airflow):
    return airflow.sql("SELECT max(id) FROM job WHERE job_type = 'TriggererJob'")[0][0]
