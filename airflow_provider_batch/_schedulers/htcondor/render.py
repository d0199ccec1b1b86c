"""
What we send to HTCondor: a head of defaults, the user's file, and before each ``queue`` the lines that must win.

A command is treated as a file that holds nothing but a ``queue`` statement.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import overrides
from airflow_provider_batch._model.spec import Kind
from airflow_provider_batch._model.submission import MAX_JOBS_PER_SUBMISSION, Rendered, Submission
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._schedulers.htcondor import events, holding, quoting, requests, tags
from airflow_provider_batch._schedulers.htcondor.quoting import as_lines, from_macros, from_options
from airflow_provider_batch._schedulers.htcondor.settings import HTCondorSettings
from airflow_provider_batch._schedulers.htcondor.submit_file import (
    Definitions,
    Statement,
    canonical,
    comment_warnings,
    item_file,
    statements,
    without_blank_lines,
)

_PAYLOAD = {"executable", "arguments", "args", "shell", "transfer_executable", "my.cmd", "my.arguments", "my.args"}
_INITIAL_DIRECTORY = ("initialdir", "initial_dir", "iwd")
_SUCCESS_CODE = ("my.jobsuccessexitcode", "success_exit_code", "jobsuccessexitcode")
_OF_SLURM = re.compile(
    r"(gres|ntasks\w*|cpus_per_\w+|gpus(_per_\w+)?|mem(_per_\w+)?|time|tmp|nodes|nodelist|partition|qos|account"
    r"|constraint|exclusive|exclude|array|dependency|reservation|job_name|mail_(type|user)|chdir|(no_)?requeue|licenses)"
)
_OUTPUTS = {job_directory.STDOUT: ("output", "stdout"), job_directory.STDERR: ("error", "stderr")}
_DEEPEST_INCLUDE = 10
LONGEST_INCLUDE = 32 * MIB

# HTCondor gives a job no PATH, and only some pools give it a HOME. Bash finds the home of whoever the job runs as.
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
_START = 'export HOME=~; exec "$BASH" -p "$@"'
# With no file transfer, HTCondor points the job at a copy of its proxy that is missing, or never renewed.
_USE_PROXY = '[ ! -r "$0" ] || export X509_USER_PROXY="$0"; '
# The whole directory comes back, so these copies would overwrite files that have moved on since they were sent.
_STALE = (job_directory.STDOUT, job_directory.STDERR, job_directory.WATCH)
_DROP_STALE = f'for name in {" ".join(_STALE)}; do rm -f -- "$0/$name"; done; '


class Renderer:
    """
    :param includes: the text of each file that the user's includes, by absolute path. After ``render``,
        ``unread_includes`` names those that it met and lacked.
    """

    def __init__(self, submission: Submission, settings: HTCondorSettings, includes: Mapping[str, str]) -> None:
        spec = submission.spec
        if spec.kind not in (Kind.COMMAND, Kind.SUBMIT_FILE):
            raise InvalidInput(f"{spec.kind} cannot run on the HTCondor connection {settings.conn_id!r}.")
        if settings.spool and submission.size is not None:
            raise InvalidInput(f"Arrays cannot run on {settings.conn_id!r}, whose spool extra is set.")
        self._submission, self._settings, self._includes = submission, settings, includes
        self._is_wrapped = spec.kind.is_wrapped
        self._resources = spec.resources.over(settings.defaults.resources)
        self._warnings = requests.inexpressible(self._resources)
        self._defaults = self._commands(settings.defaults.options, "The connection's default option")
        self._options = self._commands(spec.options, "The option")
        self._macros = from_macros(spec.macros)
        self._cwd: str | None = None
        self._is_user_hold = self._transfers = False
        self._files: dict[str, bytes] = {}
        self.unread_includes: set[str] = set()

    def render(self) -> Rendered:
        submission = self._submission
        source = f"queue {submission.size or 1}" if self._is_wrapped else submission.source or ""
        parts = list(statements(source))
        queues = [each for each in parts if each.queue_arguments is not None]
        self._check_queues(queues)
        self._warnings += comment_warnings(parts, str(submission.source_name))
        is_single = len(queues) == 1 and queues[0].queue_arguments in ("", "1")

        # The key and the hold come first too, so that no job can be queued without them.
        own_path = {"SUBMIT_FILE": submission.source_name} if "SUBMIT_FILE" in source.upper() else {}
        head = {name: quoting.text(path, "The file's path") for name, path in own_path.items() if path}
        head |= self._defaults | self._macros
        text = [as_lines(head | self._tag() | self._hold("true"))]
        defined, written = Definitions(), Definitions()
        for name, value in head.items():
            defined.define(name, value)
        for statement in parts:
            if statement.queue_arguments is not None:
                text.append(as_lines(self._before_queue(statement, defined, written, is_single)))
            text.append(self._with_clean_items(statement, defined))
            for each in self._with_includes(statement, defined):
                defined.read(each)
                if each.name and defined.is_active:
                    written.values[each.name] = defined.values[each.name]
                for name, value in self._macros.items():
                    if canonical(name) == each.name:
                        text.append(as_lines({name: value}))
                        defined.define(name, value)
        indexes = None if submission.size is None else tuple(range(submission.size))
        warnings = tuple(dict.fromkeys(self._warnings))
        rendered = Rendered(submission, "".join(text), self._files, indexes, self._cwd, warnings, self._is_user_hold)
        walltime = self._resources.clamp(self._settings.limits)[0].walltime
        carries = self._transfers and bool(submission.referred)
        return replace(rendered, carries=carries, transfers=self._transfers, walltime=walltime)

    def _with_clean_items(self, statement: Statement, defined: Definitions) -> str:
        """The statement's text, reading from our copy of its file of items if that has blank lines."""
        if statement.queue_arguments is None or not (found := item_file(statement)):
            return statement.text
        items = self._read(found[1], defined)
        if len(to_bytes(items)) >= LONGEST_INCLUDE or (cleaned := without_blank_lines(items)) is None:
            return statement.text
        name = f".batch/items.{len(self._files)}"
        self._files[name] = to_bytes(cleaned)
        return found[0] + quoting.text(f"{self._submission.directory}/{name}", "The job's directory") + "\n"

    def _commands(self, options: Mapping[str, object], what: str) -> dict[str, str]:
        for name in options:
            if self._is_wrapped and canonical(name) in _PAYLOAD:
                raise InvalidInput(f"{what} {name!r} cannot be used with command, which says what to run.")
            if _OF_SLURM.fullmatch(name.lower().replace("-", "_").lstrip("_")):
                foreign = f"{what} {name!r} is an option of Slurm's sbatch, and means nothing to HTCondor"
                if not quoting.NAME.fullmatch(name):
                    raise InvalidInput(f"{foreign}.")
                as_macro = re.compile(rf"\$\w*\({name}\b", re.IGNORECASE)
                if not as_macro.search(f"{self._submission.source} {[*options.values()]}"):
                    self._warnings.append(foreign)
        return from_options({name: "" if value is None else value for name, value in options.items()}, what)

    def _check_queues(self, queues: list[Statement]) -> None:
        where = self._submission.source_name or "The submission"
        if not queues:
            raise InvalidInput(f"{where} has no queue statement.")
        if len(queues) > 1 and self._settings.client == "bindings":
            raise InvalidInput(f"{where} has a second queue statement, which client=bindings would drop. Use cli.")
        counts = [re.match(r"\d+\b", each.queue_arguments or "") for each in queues]
        if (total := sum(int(count[0]) for count in counts if count)) > MAX_JOBS_PER_SUBMISSION:
            raise InvalidInput(f"{where} queues {total} jobs, and the limit is {MAX_JOBS_PER_SUBMISSION}.")

    def _with_includes(self, statement: Statement, defined: Definitions, depth: int = 0) -> Iterator[Statement]:
        yield statement
        if statement.included_path and defined.is_active and depth < _DEEPEST_INCLUDE:
            for each in statements(self._read(statement.included_path, defined)):
                yield from self._with_includes(each, defined, depth + 1)

    def _read(self, name: str, defined: Definitions) -> str:
        path = posixpath.join(self._submission.cwd, defined.expand(name))
        if path not in self._includes:
            self.unread_includes.add(path)
        return self._includes.get(path, "")

    def _before_queue(
        self, queue: Statement, so_far: Definitions, written: Definitions, is_single: bool
    ) -> dict[str, str]:
        """
        :param so_far: all that is defined at this statement
        :param written: of that, what the user's file defined
        """
        submission = self._submission
        defined = Definitions(so_far.values)
        defined.per_job = queue.item_variables
        for name, value in self._options.items():
            defined.define(name, value)
        layers = [
            requests.as_commands(submission.spec.resources),
            {name: defined.values[name] for name in map(canonical, (*self._options, *self._macros))},
            written.values | {name: f"$({name})" for name in defined.per_job},
            requests.as_commands(self._settings.defaults.resources),
            {canonical(name): value for name, value in self._defaults.items()},
        ]
        resources, warnings = requests.settle(layers, defined, self._settings.limits)
        self._warnings += warnings + holding.warnings(defined) + self._overridden()

        users_hold = holding.users_own(defined)
        is_user_hold = users_hold != str(False)
        self._is_user_hold |= is_user_hold
        limit = submission.max_running
        is_throttled = limit is not None and limit < (submission.size or 1)
        is_factory = is_throttled or defined.spelling("max_materialize", "max_idle", "materialize_max_idle")
        if self._settings.spool and (is_user_hold or is_factory):
            raise InvalidInput("hold, max_materialize and max_idle cannot be used with the connection's spool extra.")
        if is_user_hold and is_factory:
            raise InvalidInput("hold cannot be used with max_running, max_materialize or max_idle: HTCondor drops it.")
        policy = {} if self._settings.spool else holding.around_policy(defined)
        if submission.may_be_unwatched and not self._settings.spool:  # a spooled job's output waits for us anyway
            policy |= holding.ending_unwatched(policy, submission.spec.rules.held_timeout)
        batch_name = {"batch_name": quoting.text(submission.name, "name")}
        return {
            **self._options,
            **resources,
            **({} if defined.spelling("batch_name", "my.jobbatchname") else batch_name),
            **(self._wrapper(defined) if self._is_wrapped else merged_environment(defined, {}, submission.spec.env)),
            **self._container(defined),
            **self._outputs(defined, is_single),
            **self._requirements(defined),
            **({"max_materialize": str(limit)} if is_throttled else {}),
            **self._tag(),
            f"MY.{tags.DIRECTORY}": quoting.string(submission.directory, "The job's directory"),
            f"MY.{tags.WRAPPED}": str(self._is_wrapped),
            f"MY.{tags.ARRAY}": str(submission.size is not None),
            f"MY.{tags.USER_HOLD}": users_hold,
            **self._event_log(defined),
            **policy,
            # An array's later jobs are spared a round of hold and release; tags.RELEASED keeps them in check.
            **self._hold(f"$(Process) < {limit}" if is_throttled else "true"),
        }

    def _hold(self, condition: str) -> dict[str, str]:
        """A spooled job is held anyway until its input is sent, and HTCondor refuses a second hold."""
        return {} if self._settings.spool else holding.commands(condition)

    def _event_log(self, defined: Definitions) -> dict[str, str]:
        """An event does not say which exit code is a success, so that must be the same for all jobs."""
        is_possible = not self._settings.spool and "$" not in defined.get(*_SUCCESS_CODE)
        is_wanted = not self._is_wrapped and not defined.spelling("dagman_log")
        return events.commands(self._submission) if is_possible and is_wanted else {}

    def _overridden(self) -> list[str]:
        """The options that arguments other than resources win over."""
        spec = self._submission.spec
        rivals = {
            "cwd": (self._is_wrapped and spec.cwd, _INITIAL_DIRECTORY),
            "max_running": (self._submission.max_running, ("max_materialize",)),
            "container": (
                not self._submission.container_command and spec.container,
                ("container_image", "docker_image"),
            ),
        }
        return [
            overrides(argument, given, f"the option {name} = {value}")
            for argument, (given, names) in rivals.items()
            for name, value in self._options.items()
            if given and canonical(name) in names and value != str(given)
        ]

    def _tag(self) -> dict[str, str]:
        return {f"MY.{tags.KEY}": quoting.string(self._submission.key, "The key")}

    def _wrapper(self, defined: Definitions) -> dict[str, str]:
        submission = self._submission
        if (directory := defined.get(*_INITIAL_DIRECTORY)) and not submission.spec.cwd:
            self._cwd = posixpath.join(submission.cwd, directory)
        asked = defined.get("should_transfer_files").upper()
        # A pool mounts the scratch directory in a container, and need not mount anything else.
        is_needed = self._settings.file_transfer or self._container(defined)
        if self._settings.spool or asked == "YES" or (is_needed and asked != "NO"):
            commands = with_file_transfer(submission, defined, stream=not self._settings.spool)
            self._transfers = True
        else:
            commands = on_shared_files(submission, defined)
        return commands | merged_environment(defined, ENVIRONMENT, {})

    def _container(self, defined: Definitions) -> dict[str, str]:
        image = self._submission.spec.container
        if image is None or self._submission.container_command:
            return {}
        commands = {"universe": "container", "container_image": quoting.text(image, "container")}
        if image.startswith("/") and not (self._settings.file_transfer or self._settings.spool):
            commands |= {} if defined.spelling("transfer_container") else {"transfer_container": "false"}
        return commands | ({"docker_image": ""} if defined.spelling("docker_image") else {})

    def _outputs(self, defined: Definitions, is_single: bool) -> dict[str, str]:
        directory = self._submission.directory
        unnamed = {name: synonyms[0] for name, synonyms in _OUTPUTS.items() if not defined.spelling(*synonyms)}
        if self._settings.spool and unnamed:
            # The schedd garbles some characters of the path to which spooled output is to be fetched.
            directory = posixpath.basename(directory) if self._is_wrapped else directory
            if re.search(r"[\s,;=]", directory):
                raise InvalidInput(
                    f"With spool, HTCondor cannot fetch output to {directory!r}. Choose a plainer work_dir."
                )
        directory = quoting.text(directory, "The job's directory")
        if self._submission.size is not None:
            pattern = "/$(Process)/{}"
        else:
            pattern = "/{}" if is_single else "/{}.$(Cluster).$(Process)"
        return {command: directory + pattern.format(name) for name, command in unnamed.items()}

    def _requirements(self, defined: Definitions) -> dict[str, str]:
        clauses = requests.placement(self._settings.site_attribute, self._submission.avoid_nodes)
        clauses.append(f"(MY.JobMaterializeDigestFile =?= undefined || MY.{tags.RELEASED} =?= true)")
        name = defined.spelling("my.requirements") or "requirements"
        # An option on this line is replaced by it, so its value is repeated. The file's is taken as HTCondor read it.
        theirs = defined.values[name] if name in map(canonical, self._options) else f"$({name}:true)"
        return requests.site_commands(self._resources) | {name: " && ".join([f"({theirs or 'true'})", *clauses])}


def merged_environment(defined: Definitions, weaker: Mapping[str, str], stronger: Mapping[str, str]) -> dict[str, str]:
    """The file's own environment between two sets of variables. Of two with one name, the later wins."""
    if not weaker and not stronger:
        return {}
    own = defined.get("environment", "env")
    if defined.spelling("my.environment", "my.env") or own.startswith("$"):
        raise InvalidInput('env cannot be merged with this environment. Write it as environment = "NAME=value".')
    if own.startswith('"'):
        own = own[1:].removesuffix('"')
    else:  # the old syntax: NAME=value;NAME=value
        pairs = [pair.lstrip().replace("'", "''").replace('"', '""') for pair in own.split(";") if pair.strip()]
        own = " ".join(f"'{pair}'" for pair in pairs)
    before, after = (quoting.words(map("=".join, each.items()), "A value in env") for each in (weaker, stronger))
    merged = {"environment": '"' + " ".join(filter(None, (before, own, after))) + '"'}
    return merged | ({"env": ""} if defined.spelling("env") else {})


def on_shared_files(submission: Submission, defined: Definitions) -> dict[str, str]:
    wrapper = f"{submission.directory}/{job_directory.WRAPPER}"
    proxy = defined.get("x509userproxy")
    start = (_USE_PROXY + _START, proxy) if proxy.startswith("/") else (_START, "bash")
    return _bash_commands(submission, submission.directory, _quoted(*start, wrapper))


def with_file_transfer(submission: Submission, defined: Definitions, *, stream: bool) -> dict[str, str]:
    """The job's directory goes to the machine and back as a whole. The wrapper runs wherever it finds itself."""
    if submission.size is None:
        initial, name = posixpath.split(submission.directory)
        if re.search(r'[,\s"]', name):
            raise InvalidInput(f"HTCondor cannot transfer a directory named {name!r}.")
        sent = returned = quoting.text(name, "The job's directory")
        words = _quoted(_DROP_STALE + _START, name, f"./{name}/{job_directory.WRAPPER}")
        carried = f"{sent}.{job_directory.CARRIED}/{job_directory.CARRIED}"
    else:
        initial, returned = submission.directory, "$(Process)"
        sent = f"{job_directory.OURS}, {returned}"
        words = f"{_quoted(_DROP_STALE + _START)} {returned} {_quoted(f'./{job_directory.WRAPPER}')}"
        shared = f"../{posixpath.basename(initial)}.{job_directory.CARRIED}/{job_directory.CARRIED}"
        carried = f"{shared}, {shared}.$(Process)"
    sent += f", {carried}" if submission.referred else ""
    lists = {"transfer_input_files": sent, "transfer_output_files": returned}
    streams = {name: "true" for name in ("stream_output", "stream_error") if stream and not defined.spelling(name)}
    return {
        **_bash_commands(submission, initial, words),
        "should_transfer_files": "YES",
        **{name: ", ".join(filter(None, (ours, defined.values.get(name)))) for name, ours in lists.items()},
        **streams,
        **({"when_to_transfer_output": "ON_EXIT_OR_EVICT"} if submission.spec.checkpoint else {}),
    }


def _quoted(*words: str) -> str:
    return quoting.words(words, "The job's directory")


def _bash_commands(submission: Submission, initial_directory: str, words: str) -> dict[str, str]:
    index = "" if submission.size is None else " $(Process)"
    return {
        "executable": "/bin/bash",
        "transfer_executable": "false",
        "erase_output_and_error_on_restart": "false",
        "arguments": f'"-pc {words}{index}"',
        "initialdir": quoting.text(initial_directory, "The job's directory"),
    }
