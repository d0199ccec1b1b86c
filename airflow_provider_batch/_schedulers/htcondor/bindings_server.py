"""The calls that run ``htcondor2``, inside the helper process. Nothing imports this file."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput

try:
    import htcondor2  # type: ignore[import-untyped]
except ImportError as error:
    raise InvalidInput(
        f"client=bindings needs HTCondor's Python package: pip install 'airflow-provider-batch[htcondor]' ({error})"
    ) from None

_STALE_SESSION = "SECMAN:2004"  # the schedd has restarted, and did not look at the request
# The first release of each series in which refreshGSIProxy works.
_PROXY_FIXES = ((24, 0, 17), (24, 12, 17), (25, 0, 7), (25, 7, 2))

# Only what a submit returned can send that submit's input. By schedd and cluster.
_unspooled: dict[tuple[str, int], Any] = {}
_locations: dict[tuple[str | None, str | None], Any] = {}


@contextlib.contextmanager
def _identity(token: str | None) -> Iterator[None]:
    """HTCondor reads tokens only from files. This one exists for the length of a call, and no other is looked at."""
    if token is None:
        yield
        return
    with tempfile.TemporaryDirectory(prefix="airflow-batch-") as directory:
        path = Path(directory, "token")
        path.touch(0o600)
        path.write_text(token + "\n")
        htcondor2.param["SEC_TOKEN_DIRECTORY"] = htcondor2.param["SEC_TOKEN_SYSTEM_DIRECTORY"] = directory
        htcondor2.param["SEC_CLIENT_AUTHENTICATION_METHODS"] = "IDTOKENS"
        yield


def _located(function: Callable[..., Any]) -> Callable[..., Any]:
    """The call takes ``pool``, ``schedd`` and ``token``, and the function gets the schedd's location in their place."""

    @functools.wraps(function)
    def call(pool: str | None, schedd: str | None, token: str | None, **arguments: Any) -> Any:
        with _identity(token):
            try:
                if (pool, schedd) not in _locations:
                    _locations[pool, schedd] = _locate(pool, schedd)
                try:
                    return function(_locations[pool, schedd], **arguments)
                except htcondor2.HTCondorException as error:
                    if _STALE_SESSION not in str(error):
                        raise
                    return function(_locations[pool, schedd], **arguments)
            except Exception:
                _locations.pop((pool, schedd), None)  # it may come back at another address
                raise

    return call


def _locate(pool: str | None, name: str | None) -> Any:
    collector = htcondor2.Collector(pool)
    try:
        if pool and not name:
            found = collector.locateAll(htcondor2.DaemonType.Schedd)
        else:
            found = [collector.locate(htcondor2.DaemonType.Schedd, name)]
    except htcondor2.HTCondorException as error:
        raise LookupError(f"Unable to locate the schedd: {error}") from None
    if len(found) > 1:
        names = ", ".join(sorted(each["Name"] for each in found))
        raise InvalidInput(f"The pool {pool} has several schedds. Set the connection's schedd to one of: {names}.")
    if not found or found[0] is None:
        raise LookupError(f"Unable to locate the schedd {name or ''} in {pool or 'the configured pool'}")
    return found[0]


def _evaluated(found: Iterable[Any], attributes: list[str]) -> Iterator[dict[str, Any]]:
    spelt = {name.lower(): name for name in attributes}
    for ad in found:
        values = {}
        for name in ad:
            if name.lower() in spelt:
                with contextlib.suppress(UnicodeDecodeError):
                    values[spelt[name.lower()]] = ad.eval(name)
        # Undefined is an int too, hence no isinstance.
        yield {name: value for name, value in values.items() if type(value) in (str, int, float, bool)}


@_located
def version(location: Any) -> str:
    return str(location["CondorVersion"]).split()[1]


@_located
def setting(location: Any, name: str) -> str | None:
    value: str | None = htcondor2.RemoteParam(location).get(name)
    return value


def machines(pool: str | None, schedd: str | None, token: str | None, constraint: str, attributes: list[str]) -> Any:
    import classad2  # type: ignore[import-untyped,import-not-found,unused-ignore]

    names = re.findall(r"\w+", " ".join(attributes))
    with _identity(token):
        found = htcondor2.Collector(pool).query(htcondor2.AdType.Startd, constraint, names)
    for expression in set(attributes).difference(names):
        for ad in found:
            ad[expression] = classad2.ExprTree(expression)
    return _evaluated(found, attributes)


@_located
def submit(
    location: Any, text: str, cwd: str, spool: bool, env: dict[str, str] | None = None
) -> tuple[int, int, int, str]:
    """The cluster, its first index, its number of jobs, and the schedd's warnings."""
    os.environ.update(env or {})  # for the file's getenv and $ENV()
    try:
        os.chdir(cwd)
        description = htcondor2.Submit(text)
    except (OSError, ValueError, htcondor2.HTCondorException) as error:
        raise ValueError(str(error)) from None
    # Jobs are told which machines see their files by the submitter's domain, and ours is that of the schedd.
    with contextlib.suppress(KeyError, htcondor2.HTCondorException):
        htcondor2.param["FILESYSTEM_DOMAIN"] = htcondor2.RemoteParam(location)["FILESYSTEM_DOMAIN"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = htcondor2.Schedd(location).submit(description, spool=spool)
    if spool:
        _unspooled[location["Name"], result.cluster()] = result
    return result.cluster(), result.first_proc(), result.num_procs(), "\n".join(str(each.message) for each in caught)


@_located
def unspooled(location: Any) -> list[int]:
    return [cluster for name, cluster in _unspooled if name == location["Name"]]


@_located
def spool(location: Any, cluster: int) -> None:
    """Returns only when the schedd has noted the input, so that nobody then takes the jobs for stranded."""
    schedd = htcondor2.Schedd(location)
    schedd.spool(_unspooled.pop((location["Name"], cluster)))
    deadline = time.monotonic() + 60
    waiting = f"ClusterId == {cluster} && JobStatus == 5 && StageInFinish =?= undefined"
    while schedd.query(waiting, ["ProcId"], limit=1) and time.monotonic() < deadline:
        time.sleep(0.2)


@_located
def retrieve(location: Any, job_id: str) -> None:
    htcondor2.Schedd(location).retrieve(job_id)


@_located
def refresh_proxy(location: Any, job_id: str, path: str) -> None:
    """Works only for a spooled job. -1 leaves the copy's life to the configuration."""
    version = htcondor2.version().split()[1]
    release = tuple(map(int, version.split(".")))
    if release < next((fix for fix in _PROXY_FIXES if release[:2] <= fix[:2]), ()):
        raise RuntimeError(
            f"the htcondor package {version} on this Airflow host cannot send a proxy to a spooled job. "
            "Install 25.7.2 or later, or at least 24.0.17, 24.12.17 or 25.0.7 of those series."
        )
    cluster, index = map(int, job_id.split("."))
    htcondor2.Schedd(location).refreshGSIProxy(cluster, index, path, -1)


@_located
def query(location: Any, constraint: str, attributes: list[str], factories: bool, only_mine: bool) -> Iterator[Any]:
    options = htcondor2.QueryOpt.IncludeClusterAd * factories | htcondor2.QueryOpt.DefaultMyJobsOnly * only_mine
    found = htcondor2.Schedd(location).query(constraint, attributes, opts=options)
    # Every cluster has an ad, but only a factory's tells of jobs that have none yet.
    wanted = (ad for ad in found if "ProcId" in ad or "JobMaterializeNextProcId" in ad)
    return _evaluated(wanted, attributes)


@_located
def history(location: Any, constraint: str, attributes: list[str], limit: int, since: str | None) -> Iterator[Any]:
    return _evaluated(htcondor2.Schedd(location).history(constraint, attributes, limit, since), attributes)


@_located
def act(location: Any, action: str, ids: list[str], reason: str) -> str | None:
    schedd = htcondor2.Schedd(location)
    complaints = []
    for selection in _selections(ids):
        # A reason is lost unless it comes with a subcode.
        totals = schedd.act(htcondor2.JobAction[action], selection, (reason, 0) if reason else None)
        if totals is None or totals["TotalSuccess"] < (len(selection) if isinstance(selection, list) else 1):
            complaints += [f"{name}={count}" for name, count in (totals or {}).items() if count] or ["no job matched"]
    return ", ".join(complaints) or None


@_located
def edit(location: Any, ids: list[str], expressions: dict[str, str]) -> str | None:
    schedd = htcondor2.Schedd(location)
    try:
        for selection in _selections(ids):
            for name, expression in expressions.items():
                if isinstance(selection, list):
                    schedd.edit(selection, name, expression)
                else:  # Schedd.edit would change the cluster's present jobs, and not those to come
                    htcondor2.htcondor2_impl._schedd_edit_job_ids(schedd._addr, f"{selection}.-1", name, expression, 0)
    except htcondor2.HTCondorException as error:
        if "connect" in str(error).lower():
            raise
        return str(error)
    return None


def _selections(ids: list[str]) -> list[Any]:
    """The jobs as one list, and each cluster by itself: mixed, they would become one long chain of ``||``."""
    jobs = [each for each in ids if "." in each]
    return [*(each for each in ids if "." not in each), *([jobs] if jobs else [])]
