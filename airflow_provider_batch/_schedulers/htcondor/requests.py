"""Resources as submit commands and as job attributes."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import Resources, overrides
from airflow_provider_batch._schedulers.htcondor import quoting, tags
from airflow_provider_batch._schedulers.htcondor.submit_file import Definitions

# A node that failed is shunned for this long after submission. For ever would strand a job that fits nowhere else.
AVOID_SECONDS = 600

_AMOUNT = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])b?)?", re.IGNORECASE)


@dataclass(frozen=True)
class Amount:
    """
    One field of ``Resources`` in HTCondor's words.

    :param bare_unit: for a size, the unit of a number that names none
    """

    field: str
    command: str
    attribute: str
    bare_unit: str | None = None

    @property
    def spellings(self) -> tuple[str, str, str]:
        """The ways to set it in a submit file, strongest first."""
        return f"my.{self.attribute.lower()}", self.command, self.attribute.lower()

    def to_native(self, value: Any) -> int:
        if isinstance(value, timedelta):
            return int(value.total_seconds())
        return int(value) * (1024 if self.bare_unit == "k" else 1)

    def from_native(self, number: int) -> int | timedelta:
        if self.field == "walltime":
            return timedelta(seconds=number)
        return math.ceil(number / 1024) if self.bare_unit == "k" else number

    def parse(self, value: str) -> int | None:
        """None for an expression, or for a value that differs from job to job."""
        match = _AMOUNT.fullmatch(value)
        if not match or (match[2] and not self.bare_unit):
            return None
        power = "kmgt".index(match[2].lower()) - "kmgt".index(self.bare_unit) if match[2] and self.bare_unit else 0
        return math.ceil(Fraction(match[1]) * Fraction(1024) ** power)

    def capped(self, value: str, limit: int) -> str:
        """An expression for the lesser of ``limit`` and a value that only HTCondor can work out."""
        if self.bare_unit and "$" in value and '"' not in value:  # it may expand to a size such as 2GB
            unit = f'toLower(regexps("([kmgt])b? *$", "{value}", "\\1", "i"))'
            power = f"[k=0; m=1; g=2; t=3][{unit}] - {'kmgt'.index(self.bare_unit)}"
            has_unit = f'regexp("^ *[0-9.]+ *[kmgt]b? *$", "{value}", "i")'
            value = f'{has_unit} ? ceiling(real("{value}") * pow(1024.0, {power})) : eval("{value}")'
        return f"min({{{limit}, ({value})}})"


# allowed_execute_duration does not fire on HTCondor 23 without file transfer, so walltime is allowed_job_duration.
_WALLTIME = Amount("walltime", "allowed_job_duration", "AllowedJobDuration")
_EXECUTE_TIME = Amount("walltime", "allowed_execute_duration", "AllowedExecuteDuration")
_GPUS = Amount("gpus", "request_gpus", "RequestGPUs")
AMOUNTS = (
    Amount("cpus", "request_cpus", "RequestCpus"),
    Amount("memory", "request_memory", "RequestMemory", "m"),
    Amount("disk", "request_disk", "RequestDisk", "k"),
    _GPUS,
    _WALLTIME,
    _EXECUTE_TIME,
    Amount("priority", "priority", "JobPrio"),
)
_ACCOUNT = ("my.accountinggroup", "accounting_group", "my.acctgroup")


def inexpressible(resources: Resources) -> list[str]:
    """Refuse what would make another job if it were left out, and return warnings for the rest."""
    for name in ("nodes", "ntasks", "ntasks_per_node"):
        if (count := getattr(resources, name) or 1) > 1:
            raise InvalidInput(
                f"{name}={count} cannot be asked of HTCondor, whose jobs are one task on one machine. Ask for cpus "
                "and start the ranks with mpirun, or use a submit file with universe = parallel."
            )
    if resources.partition:
        return [f"partition={resources.partition!r} is ignored: HTCondor has none. Use sites or requirements."]
    return []


def as_commands(resources: Resources) -> dict[str, str]:
    given = resources.given()
    amounts = [each for each in AMOUNTS if each.field in given and each is not _EXECUTE_TIME]
    commands = {each.command: str(each.to_native(given[each.field])) for each in amounts}
    if resources.gpu_type:
        commands["require_gpus"] = device_is(resources.gpu_type)
    return commands | ({"accounting_group": quoting.text(resources.account, "account")} if resources.account else {})


def device_is(gpu_type: str) -> str:
    """An expression on one GPU. ``a100`` is in "NVIDIA A100-SXM4-80GB", and ``a10`` is not."""
    name = re.sub(r"[^A-Za-z0-9]", ".", gpu_type)
    return f'regexp("(?<![a-z0-9]){name}(?![0-9])", DeviceName, "i")'


def settle(
    layers: Sequence[Mapping[str, str]], defined: Definitions, limits: Resources
) -> tuple[dict[str, str], list[str]]:
    """
    The commands that give each resource the value of the strongest layer that has one, within the limits.

    :param layers: by canonical name: the arguments, the options, the user's file, the default resources and options
    """
    commands: dict[str, str] = {}
    warnings: list[str] = []
    for amount in AMOUNTS:
        rivals = [each for each in AMOUNTS if each.field == amount.field]
        deciding = _strongest(layers, [name for each in rivals for name in each.spellings])
        if deciding is None or not (defined.spelling(*amount.spellings) or deciding.keys() & amount.spellings):
            continue
        names = (*amount.spellings, *(name for each in rivals for name in each.spellings))
        value = next(deciding[name] for name in names if deciding.get(name))
        number = amount.parse(defined.expand(value))
        if deciding is layers[0]:
            warnings += [
                overrides(amount.field, amount.from_native(int(value)), line)
                for line, theirs in _written(layers, amount.spellings)
                if amount.parse(defined.expand(theirs)) != number
            ]
        if (limit := getattr(limits, amount.field)) is not None:
            if number is None:
                value = amount.capped(defined.expand(value), amount.to_native(limit))
                warnings.append(
                    f"{amount.command} is known only to HTCondor, so it is capped at the connection's limit"
                )
            elif cut := Resources(**{amount.field: amount.from_native(number)}).clamp(limits)[1]:  # type: ignore[arg-type]
                number = amount.to_native(limit)
                value = str(number)
                warnings += cut
        # A custom attribute or a queue variable would beat the plain command.
        if defined.spelling(amount.spellings[0]) or defined.per_job.intersection(amount.spellings):
            if value != f"$({amount.command})":
                commands[f"MY.{amount.attribute}"] = value if number is None else str(number)
        elif defined.expand(value) != defined.get(*amount.spellings):
            commands[amount.command] = value
    if group := layers[0].get("accounting_group"):
        written = _written(layers, _ACCOUNT)
        warnings += [overrides("account", group, line) for line, theirs in written if theirs.strip('"') != group]
    return commands | _account(_strongest(layers, _ACCOUNT) or {}, defined) | _gpu_type(layers, defined), warnings


def _gpu_type(layers: Sequence[Mapping[str, str]], defined: Definitions) -> dict[str, str]:
    """The type goes with the count that wins, and adds to what the user requires of a GPU."""
    deciding = _strongest(layers, _GPUS.spellings)
    is_ours = deciding is layers[0] or deciding is layers[3]
    if not (deciding and is_ours and (ours := deciding.get("require_gpus"))):
        return {}
    theirs = defined.values.get("require_gpus")
    return {"require_gpus": f"({defined.expand(theirs)}) && {ours}" if theirs else ours}


def _written(layers: Sequence[Mapping[str, str]], names: Sequence[str]) -> list[tuple[str, str]]:
    """Each option or line of the file that has one of these names: words for a warning, and its value."""
    places = {"the option": layers[1], "the submit file's": layers[2]}
    found = [(place, name, layer[name]) for place, layer in places.items() for name in names if layer.get(name)]
    return [(f"{place} {name} = {value}", value) for place, name, value in found]


def _account(deciding: Mapping[str, str], defined: Definitions) -> dict[str, str]:
    group = deciding.get("accounting_group")
    if not group or deciding.get(_ACCOUNT[0]):
        return {}
    forced = {"MY.AccountingGroup": f'"{group}"'} if defined.spelling(_ACCOUNT[0]) else {}
    return forced if group == defined.values.get("accounting_group") else {"accounting_group": group, **forced}


def _strongest(layers: Sequence[Mapping[str, str]], names: Sequence[str]) -> Mapping[str, str] | None:
    return next((layer for layer in layers if any(layer.get(name) for name in names)), None)


def _site_lists(resources: Resources) -> dict[str, str]:
    """By attribute, for each of the two lists that is given."""
    lists = {tags.SITES: resources.sites, tags.EXCLUDED_SITES: resources.exclude_sites}
    for name in (*(resources.sites or ()), *(resources.exclude_sites or ())):
        if "," in name:
            raise InvalidInput(f"The site name {name!r} holds a comma. Give each site as an item of its own.")
    return {attribute: ",".join(names) for attribute, names in lists.items() if names is not None}


def site_commands(resources: Resources) -> dict[str, str]:
    """Both lists, since the clauses of ``placement`` need them even when they are empty."""
    lists = {tags.SITES: "", tags.EXCLUDED_SITES: ""} | _site_lists(resources)
    return {f"MY.{attribute}": quoting.string(names, "A site's name") for attribute, names in lists.items()}


def placement(site_attribute: str, avoid_nodes: Sequence[str]) -> list[str]:
    """Clauses for the job's requirements."""
    site = f"TARGET.{site_attribute}"
    clauses = [
        f'(MY.{tags.SITES} == "" || stringListIMember({site}, MY.{tags.SITES}, ",") =?= true)',
        f'stringListIMember({site}, MY.{tags.EXCLUDED_SITES}, ",") =!= true',
    ]
    if avoid_nodes:
        nodes = ", ".join(quoting.string(node, "A node's name") for node in avoid_nodes)
        clauses.append(f"(member(TARGET.Machine, {{{nodes}}}) =!= true || time() - MY.QDate > {AVOID_SECONDS})")
    return clauses


def as_edits(resources: Resources) -> dict[str, str]:
    """New expressions by attribute, for jobs in the queue."""
    inexpressible(resources)
    given = resources.given()
    if fixed := sorted(given.keys() & {"partition", "account", "gpu_type"}):
        raise InvalidInput(f"{' and '.join(fixed)} of a queued HTCondor job cannot be changed.")
    edits = {each.attribute: str(each.to_native(given[each.field])) for each in AMOUNTS if each.field in given}
    return edits | {attribute: quoting.literal(names) for attribute, names in _site_lists(resources).items()}
