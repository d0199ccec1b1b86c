"""A certificate authority of the tests' own, its users, and their RFC 3820 proxies."""

import time
from datetime import datetime, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

HOUR = 3600
PEM = serialization.Encoding.PEM
# ProxyCertInfo with the policy "inherit all".
_PROXY_INFO = x509.UnrecognizedExtension(
    x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"), bytes.fromhex("300c300a06082b06010505071501")
)
_VOMS = x509.ObjectIdentifier("1.3.6.1.4.1.8005.100.100.5")


class Holder:
    """A key and its certificate. With no issuer it is an authority."""

    def __init__(self, name, issuer=None, *, age=HOUR, life=1000 * HOUR, extensions=()):
        self.name, self.issuer = name, issuer
        self.key = rsa.generate_private_key(65537, 2048)
        now = int(time.time())
        self.expires = now + life
        begins, ends = (datetime.fromtimestamp(each, timezone.utc) for each in (now - age, self.expires))
        signer = issuer or self
        builder = x509.CertificateBuilder(
            signer.name, name, self.key.public_key(), x509.random_serial_number(), begins, ends
        ).add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=extension is _PROXY_INFO)
        self.certificate = builder.sign(signer.key, hashes.SHA256()).public_bytes(PEM)

    def user(self, name):
        return Holder(x509.Name.from_rfc4514_string(f"CN={name},O=Testbed"), self)

    def proxy(self, life=12 * HOUR, *, age=0, voms=None):
        """``voms`` stands in for an attribute certificate: it is only the attribute's text."""
        number = x509.NameAttribute(x509.NameOID.COMMON_NAME, str(x509.random_serial_number() % 10**9))
        attribute = voms and x509.UnrecognizedExtension(_VOMS, bytes([4, len(voms)]) + voms.encode())
        extensions = filter(None, (_PROXY_INFO, attribute))
        return Holder(x509.Name([*self.name, number]), self, age=age, life=life, extensions=extensions)

    @property
    def key_pem(self):
        return self.key.private_bytes(PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())

    @property
    def chain(self):
        return self.certificate + self.issuer.chain if self.issuer else b""

    @property
    def pem(self):
        """As voms-proxy-init writes it: certificate, key, and the chain up to the user."""
        return self.certificate + self.key_pem + self.issuer.chain


def authority():
    return Holder(x509.Name.from_rfc4514_string("CN=Authority,O=Testbed"))
