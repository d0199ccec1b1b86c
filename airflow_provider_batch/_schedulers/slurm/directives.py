"""sbatch's options, and a script's ``#SBATCH`` lines, read and written by the rules of sbatch itself. Pure."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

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

_FREE_TEXT = frozenset(
    "bb bbf chdir comment container error export export-file extra input job-name nodefile output".split()  # noqa: SIM905
)
_OF_HTCONDOR = re.compile(
    r"(\+|my\.|request_|require_|transfer_|periodic_|on_exit_|accounting_group|allowed_\w+_duration)\w*|requirements"
    r"|rank|universe|getenv|should_transfer_files|when_to_transfer_output|max_retries|initialdir|x509userproxy",
    re.IGNORECASE,
)

_MARK = "#SBATCH"
_BLANKS = " \t\r\v\f"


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
        if _OF_HTCONDOR.fullmatch(key):
            raise InvalidInput(f"options key {key!r} is a submit command of HTCondor, and not an option of sbatch.")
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
            options[name] = _without_blanks(name, ",".join(map(str, value)))
        elif isinstance(value, Mapping):
            raise InvalidInput(f"options[{key!r}] must be text, a number or a list, not a dict.")
        else:
            options[name] = _without_blanks(name, str(value))
    return options, switched_off


def _without_blanks(name: str, value: str) -> str:
    is_text = name in _FREE_TEXT or name not in KNOWN
    return value if is_text else ",".join(part.strip() for part in value.split(","))


def as_flag(name: str, value: str | None) -> str:
    return f"--{name}" if value is None else f"--{name}={value}"


@dataclass(frozen=True)
class Directives:
    """
    :param options: the last value of each option, by its long name
    :param foreign: ``#PBS`` and ``#BSUB`` lines, which sbatch translates
    :param ignored: numbers of the ``#SBATCH`` lines that sbatch does not read: indented, or below a command
    """

    options: Options
    foreign: tuple[str, ...] = ()
    ignored: tuple[int, ...] = ()


def parse(script: str, name: str = "The script") -> Directives:
    if not script.strip():
        raise InvalidInput(f"{name} is empty.")
    if not script.startswith("#!"):
        raise InvalidInput(f"{name} is not a batch script: its first line must name an interpreter, as #!/bin/bash.")
    if "\0" in script:
        raise InvalidInput(f"{name} holds a NUL character. Save it as plain UTF-8 text.")
    words: deque[tuple[str, str]] = deque()
    foreign, ignored = [], []
    in_header = True
    for number, line in enumerate(script.split("\n"), 1):
        text = line.lstrip(_BLANKS)
        in_header = in_header and text[:1] in ("", "#")
        if in_header and line.startswith(_MARK):
            where = f"{name}, line {number}"
            words.extend((word, where) for word in _split(line.removeprefix(_MARK), where))
        elif text.startswith(_MARK):
            ignored.append(number)
        elif in_header and line.startswith(("#PBS", "#BSUB")):
            foreign.append(line)
    options: Options = {}
    for option, value in _read_options(words):
        earlier = options.pop(option, None)
        options[option] = f"{earlier},{value}" if earlier and option == "mail-type" else value
    return Directives(options, () if "ignore-pbs" in options else tuple(foreign), tuple(ignored))


def write(name: str, value: str | None) -> str:
    """The line that gives an option exactly this value."""
    if value is None:
        return f"{_MARK} --{name}"
    if re.search(r"[\0\n\r]", value):
        raise InvalidInput(f"The value of --{name} must be one line of text.")
    if not re.fullmatch(r"[\w%+,./:=@\[\]-]*", value, re.ASCII):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"{_MARK} --{name}={value}"


def _split(line: str, where: str) -> Iterator[str]:
    """Unlike in a shell, a backslash escapes inside single quotes too, and ``#`` ends the line even within a word."""
    word, quote, started = "", "", False
    characters = iter(line)
    for character in characters:
        if character == "\\":
            word += next(characters, "")
        elif quote and character != quote:
            word += character
        elif character in "'\"":
            quote = "" if quote else character
        elif character == "#":
            break
        elif character in _BLANKS:
            if word:
                yield word
            elif started:  # an empty pair of quotes ends the line
                return
            word, started = "", False
            continue
        else:
            word += character
        started = True
    if quote:
        raise InvalidInput(f"{where}: a {quote} is never closed.")
    if word:
        yield word


def _read_options(words: deque[tuple[str, str]]) -> Iterator[tuple[str, str | None]]:
    """As getopt_long does. sbatch joins all lines first, so a value may stand on the line after its option."""
    while words:
        word, where = words.popleft()
        if word.lower() in ("hetjob", "packjob", ":"):
            raise InvalidInput(f"{where}: heterogeneous jobs are not supported. Give each component its own task.")
        if match := re.fullmatch(r"--([A-Za-z][\w-]*)(?:=(.*))?", word, re.DOTALL):
            name, value = long_name(match[1]), match[2]
            if name in FLAGS and value is not None:
                raise InvalidInput(f"{where}: --{name} takes no value.")
        elif word.startswith("-") and word[1:2] in SHORT:
            name, value = SHORT[word[1]], word[2:] or None
            if name in FLAGS and value:
                words.appendleft((f"-{value}", where))
                value = None
        else:
            raise InvalidInput(f"{where}: {word!r} is not an sbatch option. Quote a value that has spaces.")
        if value is None and name not in FLAGS | VALUE_OPTIONAL:
            if words and (name in KNOWN or not words[0][0].startswith("-")):
                value = words.popleft()[0]
            elif name in KNOWN:
                raise InvalidInput(f"{where}: --{name} needs a value.")
        yield name, value
