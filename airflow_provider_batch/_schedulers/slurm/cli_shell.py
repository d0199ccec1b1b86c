"""Running Slurm's commands on the submit host, with our token and without the variables that would steer them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from airflow_provider_batch._model.errors import AccessDenied, MissingCommand, Outage
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._schedulers.slurm import refusals
from airflow_provider_batch._schedulers.token import Token
from airflow_provider_batch._transport.base import DEFAULT_TIMEOUT, Transport
from airflow_provider_batch._transport.process import Completed

# Variables can hide jobs, make sbatch wait, or carry another job's allocation into ours. What stays finds the site,
# says who we are, or is a default that sites tell their users to export. The first line printed is the clock.
_PRELUDE = r"""
for name in ${!SLURM_@} ${!SBATCH_@} ${!SQUEUE_@} ${!SACCT_@} ${!SCANCEL_@} ${!SCONTROL_@} ${!SRUN_@}; do
    case $name in
    SLURM_CONF | SLURM_CONF_SERVER | SLURM_JWT | SLURM_SACK_SOCKET | SBATCH_ACCOUNT | SBATCH_PARTITION | SBATCH_QOS) ;;
    *) unset "$name" ;;
    esac
done
echo "${EPOCHSECONDS:-$(date +%s)}"
"""
_RUN = _PRELUDE + 'SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0 exec "$@"'
_RUN_PER_JOB = _PRELUDE + 'code=0; while read -r job; do "$@" "JobId=$job" </dev/null || code=$?; done; exit $code'
# The job's cwd may exist only on the nodes; the wrapper fails the job if it is missing there too.
# When the queue is full, sbatch says so and retries for two minutes. We stop it at the first complaint.
# The signal goes to timeout's process group: just after its fork, timeout would exit without passing it on.
_SUBMIT = (
    _PRELUDE
    + rf"""
cd -- "$1" 2>/dev/null || cd -- "$2"
shift 2
exec 3>&1
{{ echo $BASHPID >&2; exec timeout {DEFAULT_TIMEOUT:g} "$@"; }} 2>&1 >&3 | {{
    read -r pid
    while IFS= read -r line || [ -n "$line" ]; do
        case $line in
        *"accept job, sleeping and retrying"* | *"queue full, sleeping and retrying"*) kill -- "-$pid" ;;
        esac
        printf '%s\n' "$line" >&2
    done
}}
exit "${{PIPESTATUS[0]}}"
"""
)


class MissingSlurmCommand(MissingCommand):
    """The submit host was reached, and it is the Slurm command itself that it lacks."""


class Shell:
    """A number beside an answer is the submit host's clock just before the command."""

    def __init__(self, transport: Transport, token: Token, conn_id: str) -> None:
        self._transport = transport
        self._token = token
        self._conn_id = conn_id

    async def run(self, argv: Sequence[str], *, timeout: float = DEFAULT_TIMEOUT) -> tuple[float, Completed]:
        return await self._run([_RUN], argv, b"", timeout)

    async def run_per_job(self, argv: Sequence[str], jobs: Sequence[str], *, timeout: float) -> Completed:
        """Run it once for each job, with ``JobId=…`` added."""
        return (await self._run([_RUN_PER_JOB], argv, "\n".join([*jobs, ""]).encode(), timeout))[1]

    async def submit(self, argv: Sequence[str], stub: str, *, cwd: str, fallback: str) -> tuple[float, Completed]:
        """Run sbatch in ``cwd``, or in ``fallback`` if the submit host has no such directory."""
        return await self._run([_SUBMIT, cwd, fallback], argv, to_bytes(stub), DEFAULT_TIMEOUT)

    async def _run(
        self, script: Sequence[str], argv: Sequence[str], stdin: bytes, timeout: float
    ) -> tuple[float, Completed]:
        """``script`` is bash code, followed by the arguments that it takes before ``argv``."""
        command = ["bash", "--norc", "-c", script[0], argv[0], *script[1:], *argv]

        async def call(token: str | None) -> Completed:
            env = {"SLURM_JWT": token} if token else {}
            try:
                answer = await self._transport.run(command, stdin=stdin, env=env, timeout=timeout)
            except Outage as error:
                raise type(error)(re.sub(r"\bbash(?= on | had )", argv[0], str(error))) from error
            if answer.returncode and isinstance(denied := refusals.outage(argv[0], answer.err[-1000:]), AccessDenied):
                raise denied
            return answer

        answer = await self._token.use(call)
        if answer.was_not_found:
            raise MissingSlurmCommand(
                f"{argv[0]} was not found on {self._transport.host}. If Slurm comes from a module, "
                f"load it in the login_setup of connection {self._conn_id!r}. ({answer.err[-200:]})"
            )
        clock = re.search(rb"^(\d+)\n", answer.stdout, re.MULTILINE)
        if not clock:
            raise Outage(f"Could not run {argv[0]} on {self._transport.host}: {answer.err[-500:]}")
        return float(clock[1]), replace(answer, stdout=answer.stdout[clock.end() :])
