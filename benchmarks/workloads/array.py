"""An array of 100 jobs of 5 s"""

import json
import re
import shutil
import statistics
import time
from contextlib import contextmanager
from functools import cache, partial

from benchmarks import deferring, peers
from benchmarks.bench import HERE, expect
from benchmarks.report import Target
from benchmarks.site_load import counting
from tests.testbed.waiting import wait_for

JOBS = 100
# Every contestant runs this. The time of the file's last change is that of the job's end.
SCRIPT = "#!/bin/bash\nsleep 5\necho $1 | tee {directory}/ends/$1\n"

TARGETS = [
    Target("Slurm, ours", "seconds", "≤", 1.10, over="Slurm, floor"),
    Target("Slurm, ours", "seconds", "<", 1, over="Slurm, submitit"),
    Target("Slurm, ours", "RPCs", "<", 50),
    Target("HTCondor, ours", "seconds", "≤", 1.10, over="HTCondor, floor"),
    *(
        Target(ours, *bound)
        for ours in ("Slurm, ours", "HTCondor, ours")
        for bound in (("submissions", "=", 1), ("logins", "=", 1), ("notice s", "≤", 5))
    ),
]


@contextmanager
def trials(bench):
    submitit_python = cache(lambda: peers.on_site(bench.site, "submitit"))
    contestants = {
        "Slurm, floor": ("slurm", bare_sbatch),
        "Slurm, ours": ("slurm", partial(ours, "slurm")),
        "Slurm, submitit": ("slurm", partial(submitit, submitit_python)),
        "Slurm, SSHRemoteJobOperator": ("slurm", ssh_remote_job),
        "HTCondor, floor": ("htcondor", bare_condor_submit),
        "HTCondor, ours": ("htcondor", partial(ours, "htcondor")),
        "HTCondor, DAGMan": ("htcondor", dagman),
    }
    _ = bench.airflow  # it idles beside every contestant alike
    yield {name: partial(trial, bench, *contestant) for name, contestant in contestants.items()}


def trial(bench, kind, contestant):
    """A contestant returns when it first submitted, and for each job when it saw the result."""
    site = bench.site
    directory = site.directory()
    (directory / "ends").mkdir()
    script = directory / "job.sh"
    script.write_text(SCRIPT.format(directory=directory))
    script.chmod(0o755)
    with counting(site, kind) as counts:
        began, seen = contestant(bench, script)
    wait_for(lambda: not site.live_jobs(kind), what="the queue to empty", interval=1)
    ended = {int(path.name): path.stat().st_mtime for path in (directory / "ends").iterdir()}
    expect((sorted(seen), sorted(ended)), (list(range(JOBS)),) * 2)
    notice = statistics.median(seen[job] - ended[job] for job in seen)
    return {"seconds": max(seen.values()) - began, "notice s": notice, **counts}


def ours(kind, bench, script):
    bench.airflow.add_connection("bench", **bench.connection(kind, script.parent))
    run = bench.run_dag("ours_array", indexes=list(range(JOBS)), script=str(script))
    expect(run.xcom("array"), list(range(JOBS)))
    events = [
        (event, entry.stat().st_mtime)
        for entry in script.parent.glob("work/trees/*/journal/[0-9]*")
        for event in json.loads(entry.read_text())
    ]
    began = min(at for event, at in events if event["event"] == "intent")
    return began, {event["node"] - 1: at for event, at in events if event["event"] == "commit"}


def bare_sbatch(bench, script):
    command = f"sbatch --array=0-{JOBS - 1} --wrap '{script} $SLURM_ARRAY_TASK_ID'"
    return _submit_and_watch(bench, script.parent, command, partial(_ended, script.parent))


def bare_condor_submit(bench, script):
    (script.parent / "job.sub").write_text(_submit_file(script, "$(Process)", JOBS))
    return _submit_and_watch(bench, script.parent, "condor_submit job.sub", partial(_ended, script.parent))


def dagman(bench, script):
    directory = script.parent
    (directory / "job.sub").write_text(_submit_file(script, "$(JOB)", 1))
    (directory / "jobs.dag").write_text("".join(f"JOB {job} job.sub\n" for job in range(JOBS)))
    (log := directory / "jobs.dag.dagman.out").touch()

    def completed():
        return re.findall(r"Node (\d+) job proc \S+ completed successfully", log.read_text())

    return _submit_and_watch(bench, directory, "condor_submit_dag jobs.dag", completed)


def submitit(python, bench, script):
    program = shutil.copy(HERE / "programs/submitit_array.py", script.parent)
    answer = bench.site.user(python(), program, script.parent, script, JOBS, cwd=script.parent, timeout=900)
    outcome = json.loads(answer.stdout)
    expect(outcome["total"], sum(range(JOBS)))
    [submitted] = script.parent.glob("submitit/*_submission.sh")
    return submitted.stat().st_mtime, {int(job): at for job, at in outcome["seen"].items()}


def ssh_remote_job(bench, script):
    login, submits = bench.site.ssh, script.with_name("submits")
    extra = {"key_file": str(login.key), "host_key": login.known_hosts.read_text().partition(" ")[2]}
    bench.airflow.add_connection(
        "bench", conn_type="ssh", host=login.host, port=login.port, login=login.user, extra=extra
    )
    commands = [f"date +%s.%N >> {submits}; sbatch --wait --wrap '{script} {job}'" for job in range(JOBS)]
    run = bench.run_dag("ssh_array", commands=commands)
    return min(map(float, submits.read_text().split())), deferring.fired_at(bench.airflow, run)


def _submit_file(script, argument, count):
    return f"executable = {script}\narguments = {argument}\nshould_transfer_files = NO\nqueue {count}\n"


def _ended(directory):
    return [path.name for path in (directory / "ends").iterdir()]


def _submit_and_watch(bench, directory, command, ended):
    """Watches from this side of the share, which costs the site nothing and is next to instant."""
    seen = {}

    def has_seen_all():
        for job in ended():
            seen.setdefault(int(job), time.time())
        return len(seen) == JOBS

    bench.over_ssh(f"cd {directory} && touch began && {command}")
    wait_for(has_seen_all, 900, "all jobs to end", interval=0.05)
    return (directory / "began").stat().st_mtime, seen
