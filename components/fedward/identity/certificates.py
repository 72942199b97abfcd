"""What a certificate says of its holder."""

import hashlib

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

ADMIN_ROLE = "project_admin"
"""FLARE's name for the role that the admin kit's certificate states."""
SERVER_NAMES = ("server", "localhost")
"""The common names that a server's certificate can have. No site may have either."""


def common_name(subject: x509.Name) -> str:
    return next((str(part.value) for part in subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)), "")


def key_digest(key: CertificatePublicKeyTypes) -> bytes:
    encoded = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).digest()
