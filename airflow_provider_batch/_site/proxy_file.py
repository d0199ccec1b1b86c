"""A connection's X.509 proxy on the submit host: reading it, and replacing it. Its private key stays there."""

from __future__ import annotations

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import timedelta

from airflow_provider_batch._model.errors import AccessDenied, InvalidInput, Outage
from airflow_provider_batch._site.access import Access
from airflow_provider_batch._transport import files

COMMAND_SECONDS = 120
_STALE_LOCK_SECONDS = 300
_BUSY = 75

_BLOCKS = r"""
blocks() {
    local line inside=
    head -c 1048576 -- "$1" | tr -d '\r' | while IFS= read -r line || [ -n "$line" ]; do
        case $line in -----BEGIN*"$2"-----*) inside=1 ;; esac
        [ -z "$inside" ] || printf '%s\n' "$line"
        case $line in -----END*) inside= ;; esac
    done
}
"""
_READ = _BLOCKS + 'date +%s; [ -f "$1" ] && [ -r "$1" ] && blocks "$1" CERTIFICATE'
# A directory, as that is exclusive on every file system and for every host. The new proxy is made inside it.
_LOCK = rf"""
umask 077; mkdir -p -- "${{1%/*}}" || exit
made=$(date -r "$1" +%s 2>/dev/null) && [ $(($(date +%s) - made)) -gt {_STALE_LOCK_SECONDS} ] && rm -rf -- "$1"
mkdir -- "$1" || {{ [ -w "${{1%/*}}" ] && exit {_BUSY}; exit 1; }}
"""
# The command comes on stdin, as it may hold a password. What it prints could hold the key, so that is dropped there.
_RENEW = r"""
command=$(command cat); builtin umask 077
(eval "$command") </dev/null 2>&1 >/dev/null | while IFS= read -r line || [ -n "$line" ]; do
    [[ $line =~ [A-Za-z0-9+/]{60} || $line =~ ^[A-Za-z0-9+/=]+$ || $line == *-----* ]] || printf '%s\n' "$line"
done
exit "${PIPESTATUS[0]}"
"""
# Arguments: the new file, its place, and bytes of the public key, which a private key repeats.
# HTCondor sends a running job only a file that is newer, in whole seconds, than the job's start. Hence the `touch`.
_INSTALL = (
    _BLOCKS
    + r"""
pem=$(blocks "$1" "PRIVATE KEY"); body=${pem#*$'\n'}
key=$(printf '%s\n' "${body%%-----END*}" | base64 -d 2>/dev/null | od -An -v -tx1 | tr -d ' \n')
[[ $pem == *-----END* && $key == *"$3"* ]] || { echo "it lacks the private key of its certificate" >&2; exit 1; }
touch -d "@$(($(date +%s) + 2))" -- "$1"
chmod 600 -- "$1" && mv -fT -- "$1" "$2"
"""
)

_VOMS_EXTENSION = "1.3.6.1.4.1.8005.100.100.5"
_VOMS_ATTRIBUTE = re.compile(rb"(?:/[\w.-]+)+/Role=[\w.-]+/Capability=NULL")
_SHARE_LEFT_AT_RENEWAL = 1 / 3


@dataclass(frozen=True)
class Proxy:
    """
    Times are epoch seconds.

    :param identity: the subject of the certificate that the chain of proxies comes from
    :param voms: the first VOMS attribute, which decides the group that a site maps the job to
    :param public_key: bytes that the matching private key also holds, in hex
    """

    identity: str
    voms: str | None
    begins: float
    expires: float
    public_key: str

    @classmethod
    def parse(cls, certificates: bytes) -> Proxy:
        """Raises ``ValueError`` unless this is a chain in PEM, the newest first."""
        from cryptography import x509  # slow to import, and few connections have a proxy
        from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
        from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

        chain = x509.load_pem_x509_certificates(certificates)
        identity = chain[0].subject
        for each in chain:
            if each.subject == identity and each.subject.rdns[:-1] == each.issuer.rdns:  # a proxy adds one name
                identity = each.issuer
        voms = (
            _VOMS_ATTRIBUTE.search(extension.value.public_bytes())
            for each in chain
            for extension in each.extensions
            if extension.oid.dotted_string == _VOMS_EXTENSION
        )
        key = chain[0].public_key()
        if isinstance(key, RSAPublicKey):
            public_key = f"{key.public_numbers().n:x}"
        else:  # an elliptic curve's point comes last
            public_key = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)[-32:].hex()
        return cls(
            identity.rfc4514_string(),
            next((found[0].decode() for found in voms if found), None),
            chain[0].not_valid_before_utc.timestamp(),
            min(each.not_valid_after_utc.timestamp() for each in chain),
            public_key,
        )

    @property
    def renewal_due(self) -> float:
        return self.expires - max(0, self.expires - self.begins) * _SHARE_LEFT_AT_RENEWAL

    def fault_as_replacement_of(self, old: Proxy | None, now: float) -> str | None:
        if self.expires <= now:
            return "has expired"
        if old is None:
            return None
        if self.identity != old.identity:
            return f"is that of {self.identity}, not of {old.identity}"
        if old.voms and self.voms != old.voms:
            return f"has the VOMS attribute {self.voms or 'of no group'}, not {old.voms}"
        return None if self.expires > old.expires else "expires no later than the old one"


@dataclass(frozen=True)
class Reading:
    """The file at one moment of the submit host's clock. ``proxy`` is None if it holds none."""

    path: str
    now: float
    proxy: Proxy | None

    @property
    def life(self) -> timedelta:
        return timedelta(seconds=max(0, self.proxy.expires - self.now) if self.proxy else 0)

    @property
    def is_due(self) -> bool:
        return self.proxy is None or self.now >= self.proxy.renewal_due


async def path_of(site: Access) -> str | None:
    settings = site.settings
    if settings.proxy_command and not settings.x509_proxy:
        raise InvalidInput(f"Connection {settings.conn_id!r}: proxy_command needs x509_proxy, the file that it renews.")
    if settings.x509_proxy and not site.scheduler.takes_proxy:
        raise InvalidInput(f"Connection {settings.conn_id!r}: {site.scheduler.title} jobs cannot have an x509_proxy.")
    return (await site.paths()).resolve(settings.x509_proxy) if settings.x509_proxy else None


async def read(site: Access, path: str) -> Reading:
    clock, _, certificates = (await files.shell(site.transport, _READ, path)).stdout.partition(b"\n")
    if not clock.isdigit():
        raise Outage(f"Could not read {path} on {site.transport.host}")
    try:
        return Reading(path, float(clock), await asyncio.to_thread(Proxy.parse, certificates))
    except ValueError:
        return Reading(path, float(clock), None)


async def renew(site: Access, seen: Reading) -> Reading:
    """Replace the proxy that was seen, unless another process does. After an ``Outage`` the file is still whole."""
    async with _locked(site, seen.path) as directory:
        old = await read(site, seen.path)
        if old.proxy != seen.proxy and not old.is_due:
            return old
        made = f"{directory}/{secrets.token_hex(6)}"
        answer = await site.transport.run(
            ["bash", "--norc", "-c", _RENEW, "proxy_command"],
            stdin=(site.settings.proxy_command or "").encode(),
            env={"X509_USER_PROXY": made},
            timeout=COMMAND_SECONDS,
        )
        if answer.returncode:
            said = answer.out.strip()[-500:]
            raise AccessDenied(f"proxy_command failed with exit code {answer.returncode}. {said}".strip())
        new = await read(site, made)
        if new.proxy is None:
            raise AccessDenied("proxy_command left no proxy in the file that $X509_USER_PROXY names")
        if fault := new.proxy.fault_as_replacement_of(old.proxy, new.now):
            raise AccessDenied(f"The proxy that proxy_command made {fault}")
        answer = await files.shell(site.transport, _INSTALL, made, seen.path, new.proxy.public_key)
        if answer.returncode:
            raise AccessDenied(f"The proxy that proxy_command made was not put in place: {answer.err}")
        return Reading(seen.path, new.now, new.proxy)


@contextlib.asynccontextmanager
async def _locked(site: Access, path: str) -> AsyncIterator[str]:
    directory, deadline = f"{path}.renewing", time.monotonic() + _STALE_LOCK_SECONDS + 30
    while (answer := await files.shell(site.transport, _LOCK, directory)).returncode:
        if answer.returncode != _BUSY or time.monotonic() > deadline:
            raise AccessDenied(f"No new proxy can be made beside {path}: {answer.err}")
        await asyncio.sleep(min(2, site.settings.poll_interval))
    try:
        yield directory
    finally:
        await files.remove(site.transport, directory)  # if that fails, it goes stale
