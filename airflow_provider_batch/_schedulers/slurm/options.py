"""The names of sbatch's options, and which of them take a value."""

from __future__ import annotations

import re
from collections.abc import Mapping

from airflow_provider_batch._model.errors import InvalidInput

# By long name, without the dashes. None is a bare flag.
Options = dict[str, str | None]

FLAGS = frozenset(
    """contiguous help hold ignore-pbs no-requeue overcommit oversubscribe parsable quiet reboot requeue spread-job
    stepmgr test-only usage use-min-nodes verbose version wait""".split()  # noqa: SIM905
)
# These take a value only when it is attached: --nice=5.
VALUE_OPTIONAL = frozenset(
    {"exclusive", "get-user-env", "nice", "no-kill", "oom-kill-step", "propagate", "resv-ports", "x11"}
)
_VALUE_REQUIRED = frozenset(
    """account acctg-freq array batch bb bbf begin chdir cluster cluster-constraint clusters comment constraint
    container container-id core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot
    dependency distribution error exclude export export-file extra extra-node-info gid gpu-bind gpu-freq gpus
    gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name kill-on-invalid-dep licenses
    mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile nodelist nodes ntasks
    ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output partition power prefer priority
    profile qos reservation segment signal sockets-per-node switches tasks-per-node thread-spec threads-per-core time
    time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap""".split()  # noqa: SIM905
)
KNOWN = FLAGS | VALUE_OPTIONAL | _VALUE_REQUIRED
_ALIASES = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node"}

SHORT = dict(
    pair.split("=")
    for pair in """a=array A=account b=begin B=extra-node-info c=cpus-per-task C=constraint d=dependency D=chdir
    e=error F=nodefile G=gpus h=help H=hold i=input J=job-name k=no-kill L=licenses m=distribution M=clusters n=ntasks
    N=nodes o=output O=overcommit p=partition q=qos Q=quiet s=oversubscribe S=core-spec t=time v=verbose V=version
    w=nodelist W=wait x=exclude""".split()  # noqa: SIM905
)


def long_name(name: str) -> str:
    """Complete an abbreviation. Other names stay as they are: plugins and newer releases add options."""
    matches = {name} if name in KNOWN else {known for known in KNOWN if known.startswith(name)}
    matches = {_ALIASES.get(match, match) for match in matches}
    return matches.pop() if len(matches) == 1 else name


def from_mapping(given: Mapping[str, object]) -> tuple[Options, set[str]]:
    """Read an ``options`` argument: the options that it sets, and those that it switches off with False."""
    options: Options = {}
    switched_off = set()
    for key, value in given.items():
        if not re.fullmatch(r"-{0,2}[A-Za-z][\w-]*", key):
            raise InvalidInput(f"options key {key!r} is not the name of an sbatch option, such as 'mem-per-cpu'.")
        bare = key.lstrip("-")
        dashed = long_name(bare.replace("_", "-"))
        # A plugin's option may really have an underscore; dashes in front say that it is spelt exactly.
        name = SHORT.get(bare) or (bare if key.startswith("--") and dashed not in KNOWN else dashed)
        if value is None:
            continue
        if value is False:
            switched_off.add(name)
        elif value is True:
            if name in _VALUE_REQUIRED:
                raise InvalidInput(f"options[{key!r}] needs a value, not True.")
            options[name] = None
        elif name in FLAGS:
            raise InvalidInput(f"options[{key!r}] takes no value. Give True or False, not {value!r}.")
        elif isinstance(value, list | tuple):
            options[name] = ",".join(map(str, value))
        elif isinstance(value, Mapping):
            raise InvalidInput(f"options[{key!r}] must be text, a number or a list, not a dict.")
        else:
            options[name] = str(value)
    return options, switched_off


def as_flag(name: str, value: str | None) -> str:
    return f"--{name}" if value is None else f"--{name}={value}"
