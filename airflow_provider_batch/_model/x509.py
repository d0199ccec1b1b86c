"""What the certificates of an X.509 proxy say. Its private key never comes here."""

from __future__ import annotations

import re
from dataclasses import dataclass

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
