"""A user's file does under us what it does under bare sbatch or condor_submit from that user's login shell."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from airflow_provider_batch import BatchHook, JobSpec
from tests.cluster.bare.cases import ARGUMENTS, BASH_ENV, JOB, PROFILE, SCRIPTS, SUBMIT_FILES
from tests.testbed import machine
from tests.testbed.waiting import wait_for

DOCS = Path(__file__).parents[3] / "docs/own_files.md"
# By its title in the docs: where each difference shows, as a pattern for "KIND/CASE ASPECT".
ALLOWED = {
    "Variables of ours": r"slurm/environment \$(BATCH_(DIR|RESULT|SPAWN)|SLURM_EXPORT_ENV|SLURM_GET_USER_ENV)",
    "Variables of one session": r"\S+ \$(SSH_\w+|SHLVL|OLDPWD)",
    "Profile read on the node": r"slurm/environment \$TWO_LINES",
    "SBATCH variables": r"slurm/sbatch_variables out",
    "Default output": r"slurm/default_output slurm-ID\.out",
    "Path of the copy": r"slurm/own_path out",
    "Missing interpreter": r"slurm/missing_interpreter ending",
    "Signals": r"slurm/cancel_count out",
}
RACES = {"Signals"}  # two signals may arrive as one
# On this machine the testbed's clients set PATH, no sshd sets MAIL, and the site's ~/.bash_env is out of reach.
NOT_COMPARED_DIRECTLY = r"htcondor/getenv \$(PATH|MAIL|TIMES_READ|TMPDIR|LD_LIBRARY_PATH|XDG_RUNTIME_DIR|LC_\w+)"
# These differ between any two jobs.
VOLATILE = r"\$(\w+_PID|SLURM_JOB_(START_TIME|END_TIME|SLUID)|_CONDOR_(ANCESTOR_\d+|SLOT|SLOT_NAME|JOB_PIDS))"

FILES = {f"slurm/{name}": {"job.sh": text} for name, text in SCRIPTS.items()}
FILES |= {
    f"htcondor/{name}": {"job.sub": text, "job": JOB, "data/command": command}
    for name, (text, command) in SUBMIT_FILES.items()
}
OURS = ("direct", "ssh")


@pytest.fixture(scope="module")
def seen(site):
    """By way and case: all that the job saw, and how it ended. Every job is submitted before any is waited for."""
    site.require("htcondor")
    with site.profile(PROFILE, bash_env=BASH_ENV), pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(4) as pool:
        (home := site.directory()).joinpath(".bash_profile").write_text(PROFILE)
        for name, value in {"HOME": str(home), "SHELL": "/bin/bash", "LANG": "C.UTF-8"}.items():
            patch.setenv(name, value)
        runs = {"bare": pool.submit(run_bare, site, FILES, "-l")}
        runs["without_login"] = pool.submit(run_bare, site, ["slurm/umask_and_limits", "htcondor/env_macro"], "")
        runs |= {way: pool.submit(run_ours, site, patch, ssh=way == "ssh") for way in OURS}
        return {way: run.result() for way, run in runs.items()}


def run_bare(site, cases, flag):
    projects = {case: new_project(site, case) for case in cases}
    commands = {
        "slurm": f"sbatch --parsable job.sh {shlex.join(ARGUMENTS)}",
        "htcondor": "condor_submit -terse job.sub",
    }
    lines = [f'builtin cd {projects[case]}; echo "{case} $({commands[case.split("/")[0]]})"' for case in cases]
    login = site.ssh
    ssh = ["ssh", "-p", login.port, "-i", login.key, "-o", f"UserKnownHostsFile={login.known_hosts}"]
    said = machine.run(*ssh, f"{login.user}@{login.host}", f"bash {flag} -c {shlex.quote('; '.join(lines))}")
    ids = dict(re.findall(r"^(\w+/\w+) (\d+)", said.stdout, re.MULTILINE))
    assert ids.keys() == projects.keys(), said.stderr
    return observe(site, projects, ids)


def run_ours(site, patch, *, ssh):
    projects, hooks, handles = {case: new_project(site, case) for case in FILES}, {}, {}
    for kind in ("slurm", "htcondor"):
        connection = site.connection(kind, ssh=ssh, work_dir=site.directory())
        patch.setenv(f"AIRFLOW_CONN_{kind}_{ssh}".upper(), json.dumps(connection))
        hooks[kind], handles[kind] = BatchHook(f"{kind}_{ssh}"), {}
    for case, project in projects.items():
        kind = case.split("/")[0]
        spec = (
            {"script": f"{project}/job.sh", "args": ARGUMENTS}
            if kind == "slurm"
            else {"submit_file": f"{project}/job.sub"}
        )
        handles[kind][case] = hooks[kind].submit(JobSpec(**spec))
    verdicts, ids = {}, {}
    for kind, own in handles.items():
        verdicts |= zip(own, hooks[kind].wait(own.values(), timeout=240), strict=True)
        ids |= {case: handle["job_id"] for case, handle in own.items()}
    found = observe(site, projects, ids)
    return {case: found[case] | {"succeeded": verdicts[case].state == "succeeded"} for case in found}


def new_project(site, case):
    project = site.directory()
    (project / "data").mkdir()
    for name, text in {**FILES[case], "data/in": "input\n"}.items():
        (project / name).write_text(text)
        (project / name).chmod(0o755)
    return project


def observe(site, projects, ids):
    def endings():
        """The scheduler's own word, by kind and id, once it has one for every job."""
        slurm = site.user("squeue", "-h", "-r", "-t", "all", "-O", "ArrayJobID: ,State: ,exit_code: ").stdout
        if any(f"{job}.0" in site.live_jobs("htcondor") for case, job in ids.items() if "htcondor" in case):
            return None
        pool = site.user("condor_history", "-limit", "200", "-af", "ClusterId", "ExitCode", "ExitSignal").stdout
        rows = [("slurm", *line.split()) for line in slurm.splitlines()]
        rows += [("htcondor", *line.split()) for line in pool.splitlines()]
        found = {case: sorted(row[2:] for row in rows if row[:2] == (case.split("/")[0], ids[case])) for case in ids}
        is_over = all(found.values()) and not re.search("PENDING|RUNNING|COMPLETING", str(found))
        return is_over and found

    ended = wait_for(endings, timeout=240, interval=2, what="the jobs to end")
    return {case: aspects(projects[case], case, ids[case], ended[case]) for case in ids}


def aspects(project, case, job_id, ending):
    def portable(text):
        return re.sub(r"/dir_\d+", "/dir_PID", text.replace(str(project), "PROJECT"))

    found = {"ending": ending, "succeeded": all(row[0] in ("COMPLETED", "0") for row in ending)}
    for path in project.rglob("*"):
        name = re.sub(rf"(?<![\w.]){job_id}(?!\d)", "ID", str(path.relative_to(project)))
        text = portable(path.read_text()) if path.is_file() and name != "events" else ""
        if name == "variables":
            pairs = (entry.partition("=") for entry in text.split("\0")[:-1])
            found |= {
                f"${name}": "ID" if name.endswith("ID") and value == job_id else value for name, _, value in pairs
            }
            text = ""
        found[name] = (oct(path.stat().st_mode & 0o777), text)
    return {aspect: value for aspect, value in found.items() if not re.fullmatch(VOLATILE, aspect)}


def differences(seen, way, case):
    bare, other = seen["bare"][case], seen[way][case]
    unequal = (each for each in sorted(bare.keys() | other.keys()) if bare.get(each) != other.get(each))
    return {f"{case} {aspect}": (bare.get(aspect), other.get(aspect)) for aspect in unequal}


@pytest.mark.parametrize("way", OURS)
@pytest.mark.parametrize("case", FILES)
def test_file_does_what_it_does_under_the_bare_scheduler(seen, case, way):
    allowed = "|".join([*ALLOWED.values(), *([NOT_COMPARED_DIRECTLY] if way == "direct" else [])])
    assert not {where: each for where, each in differences(seen, way, case).items() if not re.fullmatch(allowed, where)}


def test_comparison_notices_a_submission_without_the_login_shell(seen):
    found = {where for case in seen["without_login"] for where in differences(seen, "without_login", case)}
    assert found >= {"slurm/umask_and_limits out", "slurm/umask_and_limits made", "htcondor/env_macro out"}


def test_docs_list_the_allowed_differences_and_each_still_shows(seen):
    section = DOCS.read_text().partition("## Differences")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| \*\*(.+?)\*\*", section, re.MULTILINE)) == set(ALLOWED)
    found = [where for way in OURS for case in FILES for where in differences(seen, way, case)]
    assert {title for title in ALLOWED if not any(re.fullmatch(ALLOWED[title], each) for each in found)} <= RACES
