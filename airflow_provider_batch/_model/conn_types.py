"""The connection types that are installed. Every Airflow process reads them, so this imports next to nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_provider_batch._model.errors import InvalidInput

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "airflow_provider_batch.schedulers"
_OURS = "airflow_provider_batch"
_KINDS = ("string", "integer", "number", "boolean", "object", "secret", "secret lines")


class Extra(NamedTuple):
    """
    One field of a connection's form in Airflow's UI.

    :param name: that of the field in the scheduler's ``Settings``
    :param label: shown beside the field
    :param kind: ``string``, ``integer``, ``number``, ``boolean``, ``object``, ``secret`` or ``secret lines``
    :param help: one line, shown under the field
    """

    name: str
    label: str
    kind: str
    help: str


class ConnectionType(NamedTuple):
    """
    What an entry point of the group ``airflow_provider_batch.schedulers`` refers to. Its name is the connection type.

    Every Airflow process loads it at start-up. So it names its classes as ``"module:Name"``, and they are imported
    only when a connection of the type is used.

    :param title: the type's name in Airflow's list of connection types
    :param scheduler: a ``Scheduler`` class, or a function that makes one from ``(settings, transport)``
    :param settings: a subclass of ``Settings``, if the scheduler has extras of its own
    :param extras: the form's field for each of those
    :param variables: the variables of Airflow's own environment that the scheduler's commands need when they run on
        the same machine. A name that ends in ``*`` stands for all that start so. Others are withheld from them.
    :param is_remote: the submit host may be another machine, so the form has the fields for SSH
    :param hook: the dotted path of a ``BatchHook`` subclass. By default one is made.
    """

    title: str
    scheduler: str
    settings: str = "airflow_provider_batch.schedulers:Settings"
    extras: Sequence[Extra] = ()
    variables: Sequence[str] = ()
    is_remote: bool = True
    hook: str | None = None


@cache
def installed() -> dict[str, list[EntryPoint]]:
    """By connection type, with nothing loaded. More than one for a type is a fault of that type."""
    from importlib.metadata import entry_points

    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=GROUP):
        found.setdefault(entry.name, []).append(entry)
    # Nobody can take over or spoil one of ours.
    return {name: [each for each in own if _package_of(each) == _OURS] or own for name, own in found.items()}


def load(conn_type: str) -> ConnectionType:
    entry, *rivals = installed()[conn_type]
    if rivals:
        raise InvalidInput(
            f"Both {_package_of(entry)} and {_package_of(rivals[0])} add the connection type {conn_type}. Remove one."
        )
    if not isinstance(declared := resolve(conn_type, entry.value), ConnectionType):
        raise broken(conn_type, f"{entry.value} is not a ConnectionType")
    if not _is_sound(declared):  # Airflow would refuse the forms of all types for it
        raise broken(conn_type, f"a field of {entry.value}, or of one of its extras, has the wrong type")
    return declared


def resolve(conn_type: str, name: str) -> Any:
    """The object ``module:Name`` of a connection type's package."""
    from pkgutil import resolve_name

    try:
        return resolve_name(name)
    except (Exception, SystemExit) as error:
        raise broken(conn_type, f"importing {name} gave {type(error).__name__}: {error}") from error


def working(beside: str | None = None, warn: Callable[[str], object] = id) -> dict[str, ConnectionType]:
    """
    A type that is broken is left out. Its own connections will say why.

    :param beside: give only the types of the same package as this one
    """
    found = {}
    for name, entries in installed().items():
        if beside is None or _package_of(entries[0]) == _package_of(installed()[beside][0]):
            try:
                found[name] = load(name)
            except InvalidInput as error:
                warn(str(error))
    return found


def _is_sound(declared: ConnectionType) -> bool:
    title, scheduler, settings, extras, variables, _, hook = declared
    if not (isinstance(extras, list | tuple) and isinstance(variables, list | tuple)):
        return False
    if not all(isinstance(each, Extra) and each.kind in _KINDS for each in extras):
        return False
    texts = (title, scheduler, settings, hook or "", *variables, *(text for each in extras for text in each))
    return all(isinstance(each, str) for each in texts)


def _package_of(entry: EntryPoint) -> str:
    return entry.value.partition(":")[0].partition(".")[0]


def broken(conn_type: str, why: str) -> InvalidInput:
    package = _package_of(installed()[conn_type][0])
    return InvalidInput(f"The connection type {conn_type} cannot be used: {why}. Mend or upgrade {package}.")
