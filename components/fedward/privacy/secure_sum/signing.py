"""Who takes part in secure aggregation: the holders of the consortium's site certificates."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from fedward.identity.certificates import ADMIN_ROLE, common_name
from fedward.identity.revocation import KitRevocations

SITE_MARK = x509.CertificatePolicies(
    [x509.PolicyInformation(x509.ObjectIdentifier("2.25.199072477143681798960412269486151693374"), None)]
)
"""In a site's certificate. Without it, the server could count its own and the admin's as two more sites."""
_PADDING = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)
_PURPOSE = b"fedward secure aggregation 1\0"
"""Keeps these signatures apart from all else that a kit's key signs."""


class ProtocolError(Exception):
    """A message of secure aggregation that an honest party would not have sent."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ProtocolError(otherwise)


@dataclass(frozen=True)
class Signer:
    key: rsa.RSAPrivateKey
    certificate: x509.Certificate
    root: x509.Certificate | None
    """None in the simulator, where nobody vouches for anybody."""
    is_revoked: Callable[[x509.Certificate], bool] = lambda certificate: False

    @classmethod
    def of_kit(cls, startup: Path, home: Path) -> Self:
        """`home` is where the site keeps the revocation lists that reach it, also while a job runs."""
        try:
            key = serialization.load_pem_private_key((startup / "client.key").read_bytes(), None)
            own, root = (
                x509.load_pem_x509_certificate((startup / name).read_bytes()) for name in ("client.crt", "rootCA.pem")
            )
        except (OSError, ValueError, TypeError) as error:
            raise ProtocolError(f"the kit in {startup} has no key and certificates to sign with: {error}") from None
        if not isinstance(key, rsa.RSAPrivateKey):
            raise ProtocolError(f"the kit in {startup} has no RSA key")
        revocations = KitRevocations(startup.parent, home)

        def is_revoked(certificate: x509.Certificate) -> bool:
            revocations.read()
            return revocations.covers(certificate)

        return cls(key, own, root, is_revoked)

    @classmethod
    def throw_away(cls, site: str) -> Self:
        key, now = rsa.generate_private_key(65_537, 2048), datetime.now(UTC)
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, site)])
        draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=365))
        return cls(key, draft.sign(key, hashes.SHA256()), None)

    @property
    def credential(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.DER)

    @property
    def name(self) -> str:
        return common_name(self.certificate.subject)

    def sign(self, statement: bytes, purpose: bytes = _PURPOSE) -> bytes:
        return self.key.sign(purpose + statement, _PADDING, hashes.SHA256())

    def vouch_for(self, credentials: Sequence[bytes]) -> None:
        """Each must be another site's of this consortium. A renewed site has two certificates, but one name."""
        certificates = [_certificate(credential) for credential in credentials]
        if len({certificate.subject for certificate in certificates}) < len(certificates):
            raise ProtocolError("a site is listed twice")
        if self.root is None:
            return
        for certificate in certificates:
            self._require_issued(certificate)
            if not any(extension.value == SITE_MARK for extension in certificate.extensions):
                raise ProtocolError(f"the certificate of {certificate.subject.rfc4514_string()} is not a site's")
        self.refuse_revoked(credentials)

    def vouch_for_admin(self, credential: bytes) -> None:
        """The root also signs the server's certificate and the sites', but gives only the admin's a role."""
        self._require_issued(certificate := _certificate(credential))
        roles = [part.value for part in certificate.subject.get_attributes_for_oid(x509.NameOID.UNSTRUCTURED_NAME)]
        require(roles == [ADMIN_ROLE], f"the certificate of {name_of(credential)} is not the admin's")
        self.refuse_revoked([credential])

    def _require_issued(self, certificate: x509.Certificate) -> None:
        name = certificate.subject.rfc4514_string()
        try:
            certificate.verify_directly_issued_by(self.root or self.certificate)
        except (ValueError, TypeError, InvalidSignature):
            raise ProtocolError(f"the consortium did not issue the certificate of {name}") from None
        if not certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc:
            raise ProtocolError(f"the certificate of {name} is out of date")

    def refuse_revoked(self, credentials: Iterable[bytes]) -> None:
        for credential in credentials:
            require(not self.is_revoked(_certificate(credential)), f"the key of {name_of(credential)} is revoked")


def verify(credential: bytes, signature: bytes, statement: bytes, purpose: bytes = _PURPOSE) -> None:
    try:
        key_of(credential).verify(signature, purpose + statement, _PADDING, hashes.SHA256())
    except InvalidSignature:
        raise ProtocolError("a signature does not fit") from None


def key_of(credential: bytes) -> rsa.RSAPublicKey:
    if not isinstance(key := _certificate(credential).public_key(), rsa.RSAPublicKey):
        raise ProtocolError("a certificate has no RSA key")
    return key


def name_of(credential: bytes) -> str:
    return _certificate(credential).subject.rfc4514_string()


def _certificate(credential: bytes) -> x509.Certificate:
    try:
        return x509.load_der_x509_certificate(credential)
    except ValueError:
        raise ProtocolError("a certificate cannot be read") from None
