"""A connection, checked and typed."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    ValidationError,
    ValidationInfo,
)

from airflow_provider_batch._model import conn_types
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.options import options_for
from airflow_provider_batch._model.resources import AMOUNTS, RESOURCE_NAMES, Resources, check_names
from airflow_provider_batch._model.units import parse_duration, parse_size

_OWN_FIELDS = ("conn_id", "conn_type", "host", "port", "login", "password")


def _json_if_text(value: Any) -> Any:
    """A connection's form and its URI give lists and dicts as text."""
    return json.loads(value) if isinstance(value, str) else value


def _dict(value: Any) -> dict[str, Any]:
    if not isinstance(value := _json_if_text(value), Mapping):
        raise InvalidInput('must be an object, such as {"memory": "4G"}')
    return dict(value)


def _limits(value: Any) -> Resources:
    limits = _dict(value)
    check_names(limits, AMOUNTS, "limit")
    return replace(Resources.parse(limits), gpu_type=None)  # a limit counts GPUs of any type


def _defaults(value: Any, info: ValidationInfo) -> dict[str, Any]:
    defaults = _dict(value)
    check_names(defaults, (*RESOURCE_NAMES, "options"), "default")
    options = options_for(_dict(defaults.pop("options", {})), (info.data or {}).get("conn_type", ""))
    return {"options": options, "resources": Resources.parse(defaults)}


def _intervals(value: Any) -> list[timedelta]:
    values = [each for each in value.strip("[]").split(",") if each.strip()] if isinstance(value, str) else value
    if not isinstance(values, list | tuple):
        raise InvalidInput("must be a list of seconds, such as [5, 30, 120]")
    return [parse_duration(each, "an interval") for each in values]


def _ssh_options(value: Any) -> list[str]:
    """``Name=value`` items, from a dict, a list or one line as typed after ``ssh``."""
    if isinstance(value, str):
        value = json.loads(value) if value.lstrip().startswith(("{", "[")) else shlex.split(value)
    if isinstance(value, Mapping):
        words = {True: "yes", False: "no"}
        return [f"{name}={words[each] if isinstance(each, bool) else each}" for name, each in value.items()]
    if not isinstance(value, list | tuple):
        raise InvalidInput("must be ssh_config options, such as ProxyJump=gateway")
    options = [str(each).removeprefix("-o").strip() for each in value if each != "-o"]
    if flags := [each for each in options if each.startswith("-")]:
        raise InvalidInput(f"takes ssh_config options such as ProxyJump=gateway, not the flag {flags[0]}")
    return options


class Defaults(BaseModel):
    """What a job gets when neither its arguments, its options nor its file say otherwise."""

    model_config = ConfigDict(frozen=True)
    resources: Resources = Resources()
    options: dict[str, Any] = {}


class Settings(BaseModel):
    """
    A connection, checked and typed: its own fields down to ``password``, and the extras that every type has.

    A scheduler with extras of its own adds them as fields of a subclass, which is a frozen pydantic model. When a
    value is refused, the error has the field's ``description``, such as "must be a queue's name", and never the value.
    Give a secret the type ``SecretStr``.
    """

    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)

    conn_id: str
    conn_type: str
    host: str | None = Field(
        default=None,
        pattern=r"^[\w.:%\[][\w.:%@\[\]-]*$",
        description="must be a host name or address alone, with no ssh:// before it",
    )
    port: int | None = None
    login: str | None = None
    password: SecretStr | None = None

    work_dir: str = Field(
        default="~/.airflow-batch",
        pattern=r"^([~/]|\$\{?[A-Za-z_])[^\x00-\x1f]*$",
        description="must be a path that starts with /, ~/ or a variable such as $SCRATCH",
    )
    deployment: str | None = Field(
        default=None,
        pattern=r"^[a-z0-9][a-z0-9_.-]{0,39}$",
        description="must be up to 40 lower-case letters, digits, dots, dashes and underscores",
    )
    login_setup: str | None = None
    job_url: str | None = Field(
        default=None,
        pattern=r"^https?://[^\s{}]+\{job_id\}[^\s{}]*$",
        description="must be like https://portal.example.org/jobs/{job_id}",
    )
    container_command: str | None = None

    key_file: str | None = None
    private_key: SecretStr | None = None
    known_hosts: str | None = None
    ssh_options: Annotated[tuple[str, ...], BeforeValidator(_ssh_options)] = ()
    ssh_conn_id: str | None = None

    poll_interval: float = Field(default=5, ge=0.1, le=3600)
    submit_retry_intervals: Annotated[tuple[timedelta, ...], BeforeValidator(_intervals)] = Field(
        default=tuple(timedelta(seconds=seconds) for seconds in (5, 30, 120, 300))
    )
    file_wait: float = Field(default=120, ge=0, le=3600)
    max_starts: int = Field(default=20, ge=1)
    log_limit: Annotated[int, BeforeValidator(lambda value: parse_size(value, "log_limit"))] = 1
    defaults: Annotated[Defaults, BeforeValidator(_defaults)] = Defaults()
    limits: Annotated[Resources, PlainValidator(_limits)] = Resources()

    x509_proxy: str | None = Field(
        default=None,
        pattern=r"^~?/[^\x00-\x1f]*[^/\x00-\x20]$",
        description="must be the path of a file, starting with / or ~/",
    )
    proxy_command: str | None = None

    @property
    def summary(self) -> str:
        """What ``airflow batch check`` says of the connection."""
        return f"type {self.conn_type}"

    @staticmethod
    def parse(extra: Mapping[str, Any], **own: Any) -> Settings:
        """Those of the connection's type, from its own fields and its extras. Blanks, as a form sends, are ignored."""
        where, conn_type = f"Connection {own['conn_id']!r}", own["conn_type"]
        if conn_type not in conn_types.installed():
            raise InvalidInput(
                f"{where} has type {conn_type!r}, and must have one of {', '.join(conn_types.installed())}. "
                "To use an SSH connection's login, name it in the extra ssh_conn_id."
            )
        given = {name: value for name, value in {**extra, **own}.items() if value is not None and value != ""}
        try:
            model = conn_types.resolve(conn_type, named := conn_types.load(conn_type).settings)
            if not (isinstance(model, type) and issubclass(model, Settings)):
                raise conn_types.broken(conn_type, f"{named} is not a subclass of Settings")
            # The types of one package take each other's extras, so that a connection can change its type.
            others = (each.name for sibling in conn_types.working(beside=conn_type).values() for each in sibling.extras)
            check_names(extra, {*model.extra_names(), *others}, "extra")
            return model(**given)
        except InvalidInput as error:
            raise InvalidInput(f"{where}: {error}") from None
        except ValidationError as error:
            # pydantic's own text would quote the input, which may be a secret.
            shapes = {name: field.description for name, field in model.model_fields.items()}
            said = {str((*each["loc"], "extras")[0]): each["msg"] for each in error.errors()}
            faults = [
                f"{name}: {shapes.get(name) or text.removeprefix('Value error, ')}" for name, text in said.items()
            ]
            raise InvalidInput(f"{where}: {'; '.join(faults)}") from None

    @classmethod
    def extra_names(cls) -> list[str]:
        """The fields that are extras of the connection."""
        return [name for name in cls.model_fields if name not in _OWN_FIELDS]
