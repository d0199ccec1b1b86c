"""An HTCondor submit file as a plan."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeVar

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._schedulers.htcondor.requests import AMOUNTS, Amount
from airflow_provider_batch._schedulers.htcondor.submit_file import COMMENT, COMMENT_RULE, canonical
from airflow_provider_batch._schedulers.local.launch import UMASK, Launch, Transfer
from airflow_provider_batch._schedulers.local.plan import (
    CLUSTER,
    ENFORCED,
    Plan,
    PlannedJob,
    crowding,
    ignoring,
    plain_environment,
    settle,
    unenforced,
)
from airflow_provider_batch._schedulers.local.settings import LocalSettings
from airflow_provider_batch._schedulers.local.submit_expansion import ITEMS_FILE, SCRATCH_OPTION, Expansion, expand

Value = TypeVar("Value")

DEFAULT_MEMORY = 2000  # MiB
_AMOUNTS = [amount for amount in AMOUNTS if amount.field in ENFORCED]
_EXPRESSIONS = ["hold", "transfer_executable", "preserve_relative_paths"]
_EXPRESSIONS += [name for amount in _AMOUNTS for name in amount.spellings]
_SYNONYMS = {
    "arguments": ("args",),
    "environment": ("env",),
    "initialdir": ("initial_dir", "iwd"),
    "input": ("stdin",),
    "output": ("stdout",),
    "error": ("stderr",),
    **{
        name: (name.replace("_", ""),)
        for name in ("should_transfer_files", "transfer_input_files", "transfer_output_files", "transfer_output_remaps")
    },
}
# What the last three ask for happens here in any case.
_OTHERS = ("executable", "getenv", "universe", "when_to_transfer_output", "stream_output", "stream_error")
_WANTED = {*_EXPRESSIONS, *_OTHERS, *_SYNONYMS, *(name for names in _SYNONYMS.values() for name in names)}
_ON_SUBMIT_HOST = ("local", "scheduler")
_FOREIGN_UNIVERSES = ("container", "docker", "grid", "java", "parallel", "vm")
_THREAD_COUNTS = ["CUBACORES", "GOMAXPROCS", "PYTHON_CPU_COUNT", "OMP_THREAD_LIMIT"]
_THREAD_COUNTS += [f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "JULIA", "TF")]

_QUOTED_WORD = re.compile(r"(?:'(?:[^']|'')*'|[^ \t\r\n'])+")
_QUOTED_PART = re.compile(r"'((?:[^']|'')*)'")


async def plan_submit_file(
    submission: Submission, settings: LocalSettings, number: int, login: Mapping[str, str], files: Mapping[str, bytes]
) -> Plan:
    """``files`` are those of an earlier plan of this submission, if there was one."""
    expansion = await expand(
        submission,
        settings,
        login,
        cluster=number,
        wanted=_WANTED,
        expressions=_EXPRESSIONS,
        items=files.get(ITEMS_FILE),
    )
    return await asyncio.to_thread(_Planner(submission, settings, number, expansion).plan, login)


class _Planner:
    def __init__(self, submission: Submission, settings: LocalSettings, number: int, expansion: Expansion) -> None:
        self._submission, self._settings, self._number, self._expansion = submission, settings, number, expansion
        self._strongest = set(map(canonical, (*submission.spec.options, *submission.spec.macros)))
        self._weakest = set(map(canonical, settings.defaults.options)) - self._strongest - expansion.lines.keys()
        self._warnings = dict.fromkeys(expansion.warnings)
        self._ignored = dict.fromkeys(expansion.unused)
        self._is_single = len(expansion.jobs) == 1
        self._commands: Mapping[str, str] = {}  # of the job in hand

    def plan(self, login: Mapping[str, str]) -> Plan:
        kept = self._kept_scratch()
        jobs, user_hold, getenv = [], False, set()
        for position, commands in enumerate(self._expansion.jobs):
            self._commands = commands
            resources = self._resources()
            scratch = kept if self._is_single or not kept else f"{kept}/{position}"
            jobs.append(PlannedJob(position, self._launch(position, resources, scratch), resources))
            user_hold |= self._read("hold", boolean, False)
            getenv.add(self._read("getenv", str, ""))
        return Plan(
            jobs=jobs,
            member_format=CLUSTER,
            env={
                **plain_environment(),
                **imported(login, getenv),
                "BATCH_SYSTEM": "HTCondor",
                **self._submission.spec.env,
            },
            user_hold=user_hold,
            files={ITEMS_FILE: self._expansion.items},
            warnings=(*self._warnings, *ignoring(self._ignored)),
        )

    def _kept_scratch(self) -> str | None:
        if not (given := self._submission.spec.options.get(SCRATCH_OPTION)):
            return None
        path = os.path.join(self._submission.cwd, os.path.expanduser(str(given)))
        if os.path.lexists(path) and (not os.path.isdir(path) or os.listdir(path)):
            raise InvalidInput(f"The scratch directory {path} must be new or empty. Nothing in it has been touched.")
        return path

    def _resources(self) -> Resources:
        in_file, by_default = Resources(), Resources()
        for amount in _AMOUNTS:
            if value := self._read(amount.spellings, partial(self._amount, amount), None):
                given: dict[str, Any] = {amount.field: amount.from_native(value)}
                if self._spelling(amount.spellings) in self._weakest:
                    by_default = replace(by_default, **given)
                else:
                    in_file = replace(in_file, **given)
        memory = min(DEFAULT_MEMORY, self._settings.limits.memory or DEFAULT_MEMORY)
        asked = self._submission.spec.resources.over(in_file)
        resources, warnings = settle(asked, self._settings, by_default.over(Resources(memory=memory)))
        self._warnings |= dict.fromkeys(warnings + crowding(resources, self._settings))
        self._ignored |= dict.fromkeys(unenforced(resources))
        return resources

    def _amount(self, amount: Amount, value: str) -> int | None:
        if value == "undefined":
            self._ignored[f"{amount.command} (only a pool can work it out)"] = None
        elif (number := amount.parse(value)) is None:
            raise ValueError("it must be a number" + (", or a size such as 2GB" if amount.bare_unit else ""))
        else:
            return number
        return None

    def _launch(self, position: int, resources: Resources, scratch: str | None) -> Launch:
        submission = self._submission
        home = self._read("initialdir", partial(self._existing, os.path.isdir, "directory"), submission.cwd)
        if not (executable := self._read("executable", partial(os.path.join, submission.cwd), None)):
            raise InvalidInput(f"{submission.source_name} names no executable.")
        sends_executable = self._read("transfer_executable", boolean, True)
        if sends_executable:
            self._read("executable", partial(self._existing, os.path.isfile, "file"), None)
        suffix = "" if self._is_single else f".{self._number}.{position}"
        in_home = partial(os.path.join, home)
        env = dict.fromkeys(_THREAD_COUNTS, str(resources.cpus))
        env |= self._read("environment", environment, dict[str, str]())
        return Launch(
            argv=[executable, *self._read("arguments", arguments, list[str]())],
            cwd=home,
            env={name: value for name, value in env.items() if name not in submission.spec.env},
            stdin=self._read("input", in_home, None),
            stdout=self._read("output", in_home, f"{submission.directory}/{job_directory.STDOUT}{suffix}"),
            stderr=self._read("error", in_home, f"{submission.directory}/{job_directory.STDERR}{suffix}"),
            append=False,
            transfer=self._transfer(sends_executable, scratch),
        )

    def _transfer(self, sends_executable: bool, scratch: str | None) -> Transfer:
        universes = ("vanilla", *_ON_SUBMIT_HOST, *_FOREIGN_UNIVERSES)
        universe = self._read("universe", partial(one_of, choices=universes), "vanilla")
        if universe in _FOREIGN_UNIVERSES:
            self._ignored[f"universe = {universe}"] = None
        mode = self._read("should_transfer_files", partial(one_of, choices=("yes", "no", "if_needed")), "")
        inputs: list[str] = self._read("transfer_input_files", file_list, [])
        outputs = self._read("transfer_output_files", file_list, None)
        if mode == "no" and (inputs or outputs):
            raise InvalidInput(f"{self._where('should_transfer_files')}: it is NO, but files to transfer are named.")
        return Transfer(
            is_enabled=mode != "no" and universe not in _ON_SUBMIT_HOST,
            sends_executable=sends_executable,
            inputs=inputs,
            outputs=outputs,
            remaps=self._read("transfer_output_remaps", remaps, {}),
            keeps_paths=self._read("preserve_relative_paths", boolean, False),
            scratch=scratch or os.path.dirname(f"{self._submission.directory}/{ITEMS_FILE}"),
            keeps_scratch=scratch is not None,
        )

    def _existing(self, exists: Callable[[str], bool], kind: str, value: str) -> str:
        path = os.path.join(self._submission.cwd, value)
        # What belongs in the job's own directory is not there until the job is submitted.
        is_to_come = path.startswith(f"{self._submission.directory}/") and not self._number
        if not is_to_come and not exists(path):
            raise ValueError(f"there is no {kind} {path}")
        return path

    def _spelling(self, names: tuple[str, ...]) -> str | None:
        """Of these synonyms, the one that the strongest source has set."""
        given = [name for name in names if name in self._commands]
        return min(given, key=lambda name: (name not in self._strongest, name in self._weakest), default=None)

    def _read(self, command: str | tuple[str, ...], parse: Callable[[str], Value], default: Value) -> Value:
        name = self._spelling((command, *_SYNONYMS.get(command, ())) if isinstance(command, str) else command)
        if name is None:
            return default
        value = self._commands[name]
        has_comment = COMMENT.search(value) and not re.fullmatch(r'".*"', value)
        try:
            if "$$(" in value:
                raise ValueError("$$() is filled in from a pool's machine, which the local backend cannot do")
            parsed = parse(value)
        except ValueError as error:
            raise InvalidInput(
                f"{self._where(name)}: {error}." + (f" {COMMENT_RULE}." if has_comment else "")
            ) from None
        if has_comment:
            self._warnings[f"{self._where(name)}: the # and what follows are part of the value. {COMMENT_RULE}"] = None
        return parsed

    def _where(self, name: str) -> str:
        line = None if name in self._strongest else self._expansion.lines.get(name)
        return f"{self._submission.source_name}{f', line {line}' if line else ''}: {name}"


# The small languages inside values. Each raises ValueError with what is wrong.


def arguments(value: str) -> list[str]:
    if value.startswith('"'):
        return _new_syntax(value)
    if re.search(r'(?<!\\)"', value):
        raise ValueError('a double quote must be written \\", unless the whole value is in double quotes')
    return re.findall(r"[^ \t\r\n]+", value.replace('\\"', '"'))


def imported(login: Mapping[str, str], getenv: Iterable[str]) -> dict[str, str]:
    """The variables that these values of ``getenv`` ask for: true, or names with ``*``, and ``!`` for exceptions."""
    words = [word for value in getenv for word in re.findall(r"[^\s,;]+", value.lower())]
    wanted = ["*" if word in ("true", "yes") else word for word in words if not word.startswith("!")]
    unwanted = [word[1:] for word in words if word.startswith("!")]

    def matches(name: str, patterns: list[str]) -> bool:
        return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)

    asked = [UMASK.lower(), *(wanted or (["*"] if unwanted else []))]
    return {name: login[name] for name in login if matches(name, asked) and not matches(name, unwanted)}


def environment(value: str) -> dict[str, str]:
    entries = _new_syntax(value) if value.startswith('"') else [each.lstrip() for each in value.split(";")]
    pairs = [entry.partition("=") for entry in entries if entry]
    if not all(name and sign for name, sign, _ in pairs):
        raise ValueError("each entry must be NAME=value")
    return {name: text for name, _, text in pairs}


def file_list(value: str) -> list[str]:
    names = [] if value == '""' else [name.strip() for name in value.split(",") if name.strip()]
    _check_not_urls(names)
    return names


def remaps(value: str) -> dict[str, str]:
    if not re.fullmatch(r'".*"', value, re.DOTALL):
        raise ValueError('it must be in double quotes, as "name = new name; other = new other"')
    rules = [re.split(r"(?<!\\)=", rule, maxsplit=1) for rule in re.split(r"(?<!\\);", value[1:-1]) if rule.strip()]
    if any(len(rule) != 2 for rule in rules):
        raise ValueError("each entry must be name = new name")
    found = dict([re.sub(r"\\([;=])", r"\1", side.strip()) for side in rule] for rule in rules)
    _check_not_urls(list(found.values()))
    return found


def boolean(value: str) -> bool:
    """Expressions have been worked out to numbers by now."""
    if not re.fullmatch(r"-?\d+", value):
        raise ValueError("it must be true or false")
    return bool(int(value))


def one_of(value: str, *, choices: tuple[str, ...]) -> str:
    if value.lower() not in choices:
        raise ValueError(f"it must be one of {', '.join(choices)}")
    return value.lower()


def _new_syntax(value: str) -> list[str]:
    """In double quotes. Single quotes group words, and a quote of either kind is doubled to stand for itself."""
    if not (match := re.fullmatch(r'"((?:[^"]|"")*)"', value)):
        raise ValueError('a value that starts with a double quote must end with one, and any inside be written ""')
    text = match[1].replace('""', '"')
    if text.count("'") % 2:
        raise ValueError("a single quote is never closed")
    return [_QUOTED_PART.sub(lambda part: part[1].replace("''", "'"), word) for word in _QUOTED_WORD.findall(text)]


def _check_not_urls(names: list[str]) -> None:
    for name in names:
        if scheme := re.match(r"[A-Za-z][\w+.-]*://", name):
            raise ValueError(f"the local backend transfers files on this machine, not {scheme[0]} addresses")
