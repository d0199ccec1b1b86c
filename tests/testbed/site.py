"""A real site (Slurm, HTCondor, Grid Engine and sshd on loopback), and the faults that can be injected into it."""

import os
import re
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.testbed import machine
from tests.testbed.ports import reserved
from tests.testbed.waiting import wait_for

SCRIPT = Path(__file__).with_name("testbed")
SSHD_LOG = "/var/log/sshd.log"
PORTS = 14
NO_ACCOUNTING = dict.fromkeys(
    ["AccountingStorageType", "AccountingStorageEnforce", "AccountingStorageTRES", "AccountingStoreFlags"]
)


@dataclass(frozen=True)
class SshLogin:
    port: int
    user: str
    key: Path
    known_hosts: Path
    host: str = "127.0.0.1"


@dataclass(frozen=True)
class Daemon:
    """Shell commands that control one daemon, run as root on the site."""

    processes: str  # a pattern for the names of its processes
    start: str
    probe: str
    stop: str | None = None  # default: SIGTERM


# The bindings find the schedd through the collector, which hears of it a little later.
_SCHEDD_PROBE = "condor_q -totals && condor_status -schedd -af Name | grep -q ."
_START_NODES = "for node in {}; do unshare --uts slurmd -N $node; done"
DAEMONS = {
    "slurmctld": Daemon("slurmctld", "slurmctld", "sinfo -h -p main -o %t | grep -qxE 'idle|mix|alloc|comp'"),
    "slurmdbd": Daemon("slurmdbd", "slurmdbd", "sacctmgr -n show cluster"),
    "slurmd": Daemon("slurmd", _START_NODES.format("localhost n1 n2 n3"), "scontrol show slurmd"),
    # A graceful stop would evict the running jobs; after a fast one the schedd reconnects to them.
    "schedd": Daemon("condor_schedd", "condor_on -schedd", _SCHEDD_PROBE, stop="condor_off -fast -schedd"),
    "gridengine": Daemon("sge_qmaster", "nsenter --net -t $(pgrep -x sge_execd) sge_qmaster", "qstat"),
    # The pattern takes in the process behind each open connection.
    "sshd": Daemon("sshd.*", f"/usr/sbin/sshd -E {SSHD_LOG}", "ss -Hltnp | grep -q '\"sshd\"'"),
}


@dataclass(frozen=True)
class SmallDisk:
    site: "Site"
    path: Path

    def fill(self):
        assert "No space left" in self.site.user("cp", "/dev/zero", f"{self.path}/filler", check=False).stderr

    def free(self):
        self.site.user("rm", "-f", f"{self.path}/filler")


def _subject(line):
    """What a line of slurm.conf sets. Each node and each partition has a line of its own."""
    return line.split()[0] if line.startswith(("NodeName=", "PartitionName=")) else line.partition("=")[0]


def default_port():
    """TESTBED_PORT, moved up by twenty for each pytest-xdist worker so that each has a site of its own."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    return int(os.environ.get("TESTBED_PORT", "22000")) + 20 * worker


class Site:
    """Within `with Site() as site`, the site is up and its clients are on PATH.

    A site that was up already is used as it is, and left up.

    Slurm has the partitions `main`, `short` (10 minutes) and `closed`; the accounts `science` (the default)
    and `other`; and the QOS `two_jobs` and `five_minutes`, which refuse a job beyond their limit,
    and `five_minutes_pending`, which leaves it pending. Those partitions have one node, `localhost`.

    The nodes `n1` and `n2` have two GPUs of type `a100`, `n3` has one `v100`, and each has 4 CPUs and 4000 MB.
    All three are in the partitions `gpu`, `requeue`, `cancel` and `urgent`. A job in `urgent` preempts those in
    `requeue` and `cancel`, which get their `--signal` and 5 s of grace.

    HTCondor has a slot of 16 CPUs, and two of 4 for jobs that ask for GPUs: one has two A100s, the other a V100
    and a TITAN RTX.

    Grid Engine starts when a test first needs it. It has the queues `main`, with 16 slots and 2 of the resource `gpu`,
    and `closed`, and the parallel environment `smp`. It takes 200 jobs from us, and arrays of 1000.

    A test that uses what another site lacks, HTCondor, Grid Engine or a REST API that we speak, is skipped.
    """

    def __init__(self, port=None):
        self.port = port or default_port()

    def __enter__(self):
        machine.require_root_on_debian()
        machine.require_namespaces()
        with ExitStack() as undo:
            undo.enter_context(reserved(range(self.port, self.port + PORTS)))  # Airflow's among them
            if self.root("true", check=False).returncode:
                undo.callback(self._testbed, "down")
                self._testbed("up", timeout=900)
            self._read_client_settings()
            undo.enter_context(patch.dict(os.environ, self.environment))
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def _testbed(self, *argv, **options):
        return machine.run(SCRIPT, *argv, env={**os.environ, "TESTBED_PORT": str(self.port)}, **options)

    def _read_client_settings(self):
        exports = self._testbed("env").stdout
        listing = machine.run("sh", "-c", f"{exports}env -0", env={"PATH": os.environ["PATH"]}).stdout
        values = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)
        self.environment = {name: values[name] for name in re.findall(r"(\w+)=", exports)}
        self.share = Path(values["TESTBED_SHARE"])
        self.ssh = SshLogin(
            port=int(values["TESTBED_SSH_PORT"]),
            user=values["TESTBED_SSH_USER"],
            key=Path(values["TESTBED_SSH_KEY"]),
            known_hosts=Path(values["TESTBED_KNOWN_HOSTS"]),
        )
        self.any_rest_url = values["TESTBED_SLURM_URL"]
        self.jwt = Path(values["TESTBED_SLURM_JWT"]).read_text().strip()
        self.collector = values["TESTBED_COLLECTOR"]
        self.token = Path(values["TESTBED_CONDOR_TOKEN"]).read_text().strip()
        self.slurm_release = tuple(map(int, re.findall(r"\d+", self.user("sinfo", "--version").stdout)[:2]))
        self.has_htcondor = bool(self.token)
        self.has_rest = self.slurm_release >= (24, 11)

    @property
    def rest_url(self):
        if not self.has_rest:
            pytest.skip("client=rest needs API v0.0.42, which came with Slurm 24.11")
        return self.any_rest_url

    def require(self, kind):
        if kind == "htcondor" and not self.has_htcondor:
            pytest.skip("this release of Debian has no HTCondor")
        if kind == "gridengine":
            started = self._testbed("gridengine", check=False, timeout=300)
            if started.returncode == 3:
                pytest.skip("this site has no Grid Engine")
            assert started.returncode == 0, started.stderr

    def path(self, path_on_site):
        """Where a file of the site, such as a daemon's log, is found from outside."""
        return self.share.parent / "root" / path_on_site.lstrip("/")

    def directory(self):
        """A new, empty directory that has the same path here and on the site."""
        directory = Path(tempfile.mkdtemp(dir=self.share))
        directory.chmod(0o755)
        return directory

    def user(self, *argv, input=None, check=True, cwd=None, timeout=120):
        """Run a command on the site as the user who owns the jobs."""
        return self._testbed("user", *argv, input=input, check=check, cwd=cwd, timeout=timeout)

    def root(self, *argv, input=None, check=True, cwd=None, timeout=120):
        return self._testbed("root", *argv, input=input, check=check, cwd=cwd, timeout=timeout)

    def connection(self, kind, *, ssh, work_dir, **extra):
        """The fields of an Airflow connection to this site's "slurm", "htcondor" or "gridengine"."""
        self.require(kind)
        login = {"host": None, "port": None, "login": None}
        extra = {"work_dir": str(work_dir), "poll_interval": 1, **extra}
        if kind == "gridengine":
            extra.setdefault("accounting_delay", 5)
        if ssh:
            login = {"host": self.ssh.host, "port": self.ssh.port, "login": self.ssh.user}
            extra = {"key_file": str(self.ssh.key), "known_hosts": str(self.ssh.known_hosts), **extra}
        return {"conn_type": kind, **login, "extra": extra}

    def live_jobs(self, kind):
        """The ids of jobs that have not ended: "7" or "7_2" on Slurm, "7.0" on HTCondor."""
        unfinished = "JobStatus != 3 && JobStatus != 4"
        query = {
            "slurm": ["squeue", "--noheader", "--array", "--format=%i"],
            "htcondor": ["condor_q", "-constraint", unfinished, "-af", 'strcat(ClusterId, ".", ProcId)'],
        }[kind]
        return self.user(*query).stdout.split()

    def live_keys(self, kind):
        """For each job that has not ended, by id, the comment or attribute in which the provider keeps its key."""
        if kind == "gridengine":  # there it is the end of the name; an array counts as one job
            rows = re.findall(r"<JB_job_number>(\d+)<.*?<JB_name>(.*?)<", self.user("qstat", "-xml").stdout, re.DOTALL)
            return {job_id: name.replace("+", ":") for job_id, name in rows}
        unfinished = "JobStatus != 3 && JobStatus != 4"
        columns = ['strcat(ClusterId, ".", ProcId)', "AirflowBatchKey"]
        query = {
            "slurm": ["squeue", "--noheader", "--array", "--format=%i %k"],
            "htcondor": ["condor_q", "-constraint", unfinished, "-af", *columns],
        }[kind]
        return dict(line.split(" ", 1) for line in self.user(*query).stdout.splitlines())

    def ssh_logins(self):
        """How many logins sshd has accepted since the site started."""
        return self.path(SSHD_LOG).read_text().count("Accepted ")

    def slurm_rpcs(self):
        """How many requests of each type, such as REQUEST_JOB_INFO, slurmctld has served since it started."""
        counts = re.findall(r"^\s*([A-Z_]+)\s*\(\s*\d+\) count:(\d+)", self.root("sdiag").stdout, re.MULTILINE)
        return {name: int(count) for name, count in counts}

    @contextmanager
    def stopped(self, daemon):
        """The daemon is down, so connections to it are refused; stopping sshd also drops the open ones."""
        try:
            self._stop(daemon)
            yield
        finally:
            self._start(daemon)

    @contextmanager
    def frozen(self, daemon):
        """The daemon accepts connections and answers none until the block ends."""
        try:
            self._signal(daemon, "STOP")
            yield
        finally:
            self._signal(daemon, "CONT")
            self._wait_healthy(daemon)

    def preempt(self, *job_ids):
        """Start to preempt all jobs on the nodes of these. That waits for any there that cannot be preempted."""
        nodes = self.root("squeue", "-h", "-o", "%N", f"--jobs={','.join(job_ids)}").stdout.split()
        names = set(self.root("scontrol", "show", "hostnames", ",".join(nodes)).stdout.split())
        for name in names:
            self.user("sbatch", "-p", "urgent", "-w", name, "--exclusive", "--output=/dev/null", "--wrap=true")

    def skip_requeue_delay(self, job_id):
        """Wait until Slurm has requeued the job, and spare it the two minutes for which it would be kept back."""
        state = ["squeue", "-h", "-o", "%T", f"--jobs={job_id}"]
        wait_for(lambda: self.root(*state).stdout.strip() == "PENDING", 120, f"job {job_id} to be requeued")
        # A node refuses a job that comes back within a second or so.
        self.root("scontrol", "update", f"JobId={job_id}", "StartTime=now+3")

    @contextmanager
    def dead_node(self, node, *, tell=True):
        """
        A Slurm node loses power: its slurmd and its jobs are killed. It is back in service after the block.

        :param tell: mark it as down at once. Slurm would do so itself after `SlurmdTimeout`.
        """
        slurmd = self.path(f"/run/slurm/slurmd-{node}.pid").read_text().strip()
        pids = self.root("pgrep", "--ns", slurmd, "--nslist", "uts").stdout.split()
        try:
            for signal in ("STOP", "KILL"):  # so that none sees another end
                self.root("kill", f"-{signal}", *pids, check=False)
            if tell:
                self.root("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
            yield
        finally:
            self._launch(_START_NODES.format(node))
            self.root("scontrol", "update", f"NodeName={node}", "State=RESUME", check=False)  # it may be back already
            state = ["sinfo", "-h", "-p", "main,gpu", "-n", node, "-o", "%t"]
            wait_for(lambda: {"idle", "mix", "alloc"} & {*self.root(*state).stdout.split()}, what=f"{node} to be back")

    @contextmanager
    def profile(self, text, bash_env=""):
        """For a block, the user has this ~/.bash_profile, and a ~/.bash_env that it may name."""
        texts = {self.path("/home/batch/.bash_profile"): text, self.path("/home/batch/.bash_env"): bash_env}
        try:
            for path, each in texts.items():
                path.write_text(each)
            yield
        finally:
            for path in texts:
                path.unlink(missing_ok=True)

    @contextmanager
    def small_disk(self):
        """A file system of 8 MB that only the site has, so a connection reaches it through SSH."""
        disk = SmallDisk(self, self.directory())
        self.root("mount", "-t", "tmpfs", "-o", "size=8m,uid=4242", "small", str(disk.path))
        try:
            yield disk
        finally:
            self.root("umount", "--lazy", str(disk.path))

    @contextmanager
    def replaced(self, commands, script):
        """For a block, these commands of the schedulers run this shell script."""
        stand_in = self.directory() / "stand-in"
        stand_in.write_text(f"#!/bin/sh\n{script}\n")
        stand_in.chmod(0o755)
        with ExitStack() as undo:
            for command in commands:
                self.root("mount", "--bind", str(stand_in), f"/usr/bin/{command}")
                undo.callback(self.root, "umount", "--lazy", f"/usr/bin/{command}")
            yield

    def slurm_conf(self, **settings):
        """Change slurm.conf for a block; None removes a setting. Restarts slurmctld and slurmd."""
        path = self.path("/etc/slurm/slurm.conf")
        replaced = {_subject(f"{name}={value}") for name, value in settings.items()}
        kept = [line for line in path.read_text().splitlines() if _subject(line) not in replaced]
        added = [f"{name}={value}" for name, value in settings.items() if value is not None]
        return self._configured(path, kept + added, lambda: self._restart("slurmctld", "slurmd"))

    def without_accounting(self):
        """Slurm runs as on a site that has no slurmdbd."""
        return self.slurm_conf(**NO_ACCOUNTING)

    def sshd_config(self, **settings):
        """Change sshd's settings for a block. Open connections are dropped at both ends of it."""
        path = self.path("/etc/ssh/sshd_config.d/site.conf")
        first = [f"{name} {value}" for name, value in settings.items()]  # sshd takes the first value it reads
        return self._configured(path, first + path.read_text().splitlines(), lambda: self._restart("sshd"))

    def condor_conf(self, **settings):
        """Change HTCondor's settings for a block. Restarts the schedd and reconfigures the other daemons."""

        self.require("htcondor")

        def reload():
            # condor_reconfig does not wait; a new schedd is sure to have read the file.
            self.root("condor_reconfig")
            self._restart("schedd")

        path = self.path("/etc/condor/config.d/50-site")
        last = [f"{name} = {value}" for name, value in settings.items()]
        return self._configured(path, path.read_text().splitlines() + last, reload)

    @contextmanager
    def _configured(self, path, lines, reload):
        original = path.read_text()
        try:
            path.write_text("\n".join(lines) + "\n")
            reload()
            yield
        finally:
            path.write_text(original)
            reload()

    def _pids(self, daemon):
        """The daemon's process ids in the site's PID namespace, from which no other process can be seen."""
        return self.root("pgrep", "--exact", DAEMONS[daemon].processes, check=False).stdout.split()

    def _signal(self, daemon, signal):
        """Signal the daemon's processes, and say whether there were any."""
        if pids := self._pids(daemon):
            self.root("kill", f"-{signal}", *pids, check=False)  # a connection's process may just have ended
        return bool(pids)

    def _stop(self, daemon):
        if command := DAEMONS[daemon].stop:
            self.root("sh", "-c", command)
            wait_for(lambda: not self._pids(daemon), what=f"{daemon} to stop")
        else:
            wait_for(lambda: not self._signal(daemon, "TERM"), what=f"{daemon} to stop")

    def _start(self, daemon):
        self._launch(DAEMONS[daemon].start)
        self._wait_healthy(daemon)

    def _launch(self, command):
        quietly = f"{command} </dev/null >>/var/log/restarts.log 2>&1"
        self.root("env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-c", quietly)

    def _restart(self, *daemons):
        for daemon in daemons:
            self._stop(daemon)
            self._start(daemon)

    def _wait_healthy(self, daemon):
        probe = DAEMONS[daemon].probe
        wait_for(lambda: self.root("sh", "-c", probe, check=False).returncode == 0, what=f"{daemon} to answer")
