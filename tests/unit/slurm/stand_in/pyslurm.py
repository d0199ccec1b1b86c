"""
A stand-in for as much of pyslurm 25.11.2 as our client touches, and for the controller behind it.

Names, types, units, defaults and errors are written from that release's source. Nothing here was captured from a
running one. SLURM_CONF names a JSON file with the site's answers, and each request is added to ``requests`` beside it.
"""

import json
import os
import re
import signal
from pathlib import Path
from types import SimpleNamespace

__version__ = "25.11.2"

_SITE = Path(os.environ["SLURM_CONF"])
_NO_VALUE, _INFINITE = 0xFFFFFFFE, 0xFFFFFFFF
_MAIL = {"all", "array_tasks", "begin", "end", "fail", "requeue", "stage_out", "time_limit"}
_MAIL |= {f"time_limit_{percent}" for percent in (50, 80, 90)}
_TEXTS = (
    *("name", "account", "wckey", "array", "comment", "working_directory", "constraints", "mail_user", "qos"),
    *("standard_in", "standard_output", "standard_error", "dependencies", "excluded_nodes", "required_nodes"),
    *("licenses", "partitions", "reservations", "begin_time", "log_files_open_mode", "resource_sharing", "mail_types"),
)
_BITS = {"cpus_per_task": 16, "ntasks_per_node": 16, "ntasks": 32, "temporary_disk_per_node": 32}
_BITS |= {"memory_per_node": 63, "memory_per_cpu": 63}
_OTHERS = (
    *("priority", "nice", "nodes", "gpus", "gres_per_node", "signal", "time_limit", "time_limit_min", "is_requeueable"),
    *("script", "script_args", "environment", "get_user_environment"),
)


class RPCError(Exception):
    def __init__(self, errno=-1, msg=None):
        super().__init__(msg)
        self.errno, self.msg = errno, msg


def _ask(call, **request):
    site = json.loads(_SITE.read_text())
    if request:
        with _SITE.with_name("requests").open("a") as requests:
            print(json.dumps({"call": call, **request}), file=requests)
    if error := site.get("errors", {}).get(call):
        raise RPCError(*error)
    return site


def _number(value, bits, unset=None):
    """The number 0 counts as not given, but the text "0" does not."""
    if value in (None, 0):
        return unset
    if isinstance(value, str) and not value.isdigit():
        raise TypeError("an integer is required")
    if not 0 <= int(value) < 2**bits:
        raise OverflowError(f"value too large to convert to uint{bits}_t")
    return int(value)


def _minutes(value):
    return None if value is None else _INFINITE if str(value).lower() == "unlimited" else int(value)


def _tres(value, kind=""):
    if not value:
        return None
    if isinstance(value, str) and not value.isdigit():
        value = dict(each.rsplit(":", 1) for each in value.replace("gres:", "").split(","))
    if not isinstance(value, dict):
        return f"gres:{kind}:{int(value)}"
    if any(name.count(":") > 1 for name in value):
        raise ValueError("Invalid specifier")
    return ",".join(f"gres:{name if kind in name else f'{kind}:{name}'}:{int(count)}" for name, count in value.items())


def _warning(value):
    if isinstance(value, str):
        flags, name, seconds = re.fullmatch(r"(?:(\w*):)?(\w+)(?:@(\w+))?", value).groups("")
        if not name.isdigit() and name not in signal.Signals.__members__:
            raise ValueError(f"Invalid Signal: {name}.")
        number = name if name.isdigit() else signal.Signals[name].value
        value = {"signal": number, "time": seconds or None, "batch_only": "b" in flags.lower()}
    flags = [name for name in ("batch_only", "allow_reservation_overlap") if value.get(name)]
    return [_number(value.get("signal"), 16), _number(value.get("time"), 16, unset=60), *flags]


class JobSubmitDescription:
    __slots__ = (*_TEXTS, *_BITS, *_OTHERS)  # the real one has more, and likewise takes no others

    def __init__(self, **given):
        for name, value in (dict.fromkeys(self.__slots__) | given).items():
            setattr(self, name, value)

    def _message(self):
        """What is sent for both a submission and a change."""
        message = {name: getattr(self, name) or None for name in _TEXTS}
        if not all(isinstance(each, str | None) for each in message.values()):
            raise TypeError("expected bytes")
        if self.mail_types and self.mail_types != "None" and set(self.mail_types.lower().split(",")) - _MAIL:
            raise ValueError("Invalid Mail type")
        if self.resource_sharing not in (None, "yes", "oversubscribe", "user", "mcs", "no", "exclusive"):
            raise ValueError("Invalid resource_sharing type")
        message |= {name: _number(getattr(self, name), bits) or None for name, bits in _BITS.items()}
        message |= {name: _minutes(getattr(self, name)) for name in ("time_limit", "time_limit_min")}
        message |= {"priority": self.priority, "is_requeueable": self.is_requeueable}
        message |= {"nice": int(self.nice) if self.nice else None, "signal": self.signal and _warning(self.signal)}
        for name, tres in (("gpus", _tres(self.gpus, "gpu")), ("gres_per_node", _tres(self.gres_per_node))):
            message[name] = tres and tres.replace("gres:", "gres/")  # as the controller does on arrival
        return {name: value for name, value in message.items() if value is not None}

    def submit(self):
        if self.memory_per_node and self.memory_per_cpu:
            raise ValueError("Only one of memory_per_cpu, memory_per_node or memory_per_gpu can be set.")
        if self.script_args and not os.path.isfile(self.script):
            raise ValueError("Passing arguments to a script is only allowed if it was loaded from a file.")
        script = Path(self.script).read_text() if os.path.isfile(self.script) else self.script
        if not script.startswith("#!"):
            raise ValueError("Not a valid Batch script.")
        least, _, most = str(1 if self.nodes is None else self.nodes).partition("-")
        least, most = int(least) or 1, int(most or least) or 1
        if most < least:
            raise ValueError("Max Nodecount cannot be less than minimum nodecount.")
        if isinstance(self.environment, dict) and self.environment:
            environment = {name: os.environ[name] for name in os.environ if name.startswith("SLURM_")}
            environment |= self.environment
        else:
            environment = dict(os.environ)
        environment |= {"SLURM_GET_USER_ENV": "1"} if self.get_user_environment else {}
        message = {"ntasks": 1, "cpus_per_task": 1, "working_directory": os.getcwd()} | self._message()
        message |= {"nodes": [least, None if most == _NO_VALUE else most], "environment": environment}
        return _ask("submit", **message, script=script, command=self.script if self.script_args else None)["next_id"]


class Job:
    def __init__(self, job_id):
        self.id = int.__index__(job_id)

    def cancel(self):
        _ask("cancel", id=self.id)

    def requeue(self, hold=False):
        _ask("requeue", id=self.id, hold=hold)

    def modify(self, changes):
        _ask("modify", id=self.id, **changes._message())


class _Answer:
    """Has the attributes in ``unset`` and no others. Its values are pyslurm's where Slurm has 0 or nothing."""

    def __init__(self, unset, given):
        if unknown := given.keys() - unset.keys():
            raise AssertionError(f"pyslurm has no {unknown}")
        self._values = unset | given

    def __getattr__(self, name):
        if name not in self._values:
            raise AttributeError(name)
        value = self._values[name]
        if name == "gpus":
            return {key: SimpleNamespace(count=count, type=key[4:] or None) for key, count in value.items()}
        if name == "configured_gres":
            return {key: int(count) for key, count in value.items()}  # so "4G" raises
        if name == "steps":
            return {key: SimpleNamespace(state=state, stats=_step_stats(peak)) for key, (state, peak) in value.items()}
        if name == "stats":
            return SimpleNamespace(total_cpu_time=value)
        if name in ("exit_code", "derived_exit_code"):
            return value % 128
        return value.encode(errors="surrogateescape").decode() if isinstance(value, str) else value


def _step_stats(peak):
    return SimpleNamespace(max_resident_memory=peak)


# Times are epoch seconds, time limits minutes, run times seconds and sizes MiB, but a step's peak memory is bytes.
# A job's memory is that of all its nodes. No time limit is None, and the database's default one "PartitionLimit".
_ANY_JOB = dict.fromkeys(("id", "state", "name", "user_name", "account", "partition", "comment", "working_directory"))
_ANY_JOB |= dict.fromkeys(("submit_time", "start_time", "end_time", "time_limit", "priority", "user_id"))
_ANY_JOB |= dict.fromkeys(("array_id", "array_task_id", "array_tasks_waiting"))
_ANY_JOB |= dict.fromkeys(("heterogeneous_id", "heterogeneous_offset", "standard_output", "standard_error"))
_ANY_JOB |= dict.fromkeys(("exit_code", "exit_code_signal", "derived_exit_code", "derived_exit_code_signal"), 0)
_ANY_JOB |= {"requeue_count": 0, "gpus": {}, "state_reason": None}
_QUEUED = _ANY_JOB | dict.fromkeys(("allocated_nodes", "required_nodes", "excluded_nodes", "batch_host", "command"))
_QUEUED |= dict.fromkeys(("memory", "num_nodes", "temporary_disk_per_node"))
_QUEUED |= {"cpus": 1, "cpus_per_task": 1, "nice": 0, "run_time": 0}
_ACCOUNTED = _ANY_JOB | dict.fromkeys(("cancelled_by", "elapsed_time", "submit_command"))
_ACCOUNTED |= {"nodelist": "None assigned", "cpus": 0, "memory": 0, "num_nodes": 0, "stats": 0, "steps": {}}
_ACCOUNTED |= {"time_limit": "PartitionLimit"}
_NODE = dict.fromkeys(("name", "state", "real_memory", "temporary_disk"))
_NODE |= {"total_cpus": 0, "partitions": [], "available_features": [], "configured_gres": {}}
_CONFIG = dict.fromkeys(("version", "max_array_size", "min_job_age", "accounting_storage_type"))
_CONFIG |= {"scheduler_parameters": {}, "private_data": []}


class Jobs:
    @staticmethod
    def load():
        return {job["id"]: _Answer(_QUEUED, job) for job in _ask("queue").get("queue", ())}


class Nodes:
    @staticmethod
    def load():
        return {node["name"]: _Answer(_NODE, node) for node in _ask("nodes").get("nodes", ())}


class _JobFilter:
    __slots__ = ("ids",)

    def __init__(self, ids):
        self.ids = ids


def _accounted(call, ids):
    jobs = _ask(call).get("accounting", ())
    return [job for job in jobs if {job["id"], job.get("array_id"), job.get("heterogeneous_id")} & set(map(int, ids))]


def _load_accounted(db_filter):
    return {job["id"]: _Answer(_ACCOUNTED, job) for job in _accounted("accounting", db_filter.ids)}


class slurmdb_jobs:
    """The older interface, which gives the status as ``wait`` does. Its twin for the queue, ``job``, is gone."""

    def get(self, jobids):
        try:
            return {job["id"]: {"exitcode": job.get("exit_code", 0) << 8} for job in _accounted("slurmdb_jobs", jobids)}
        except RPCError as error:
            raise ValueError(error.msg, error.errno) from None


db = SimpleNamespace(JobFilter=_JobFilter, Jobs=SimpleNamespace(load=_load_accounted))
slurmctld = SimpleNamespace(Config=SimpleNamespace(load=lambda: _Answer(_CONFIG, _ask("config")["config"])))
