"""The server's certificate and the nodes' keys."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

AUTHORITY, CERTIFICATE, SERVER_KEY = "ca.crt", "server.crt", "server.key"
LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=30)


def write_certificates(folder: Path, addresses: Iterable[str]) -> None:
    """The authority's key is not kept, so it signs nothing but this server."""
    signer, key = ec.generate_private_key(ec.SECP384R1()), ec.generate_private_key(ec.SECP384R1())
    issuer = x509.Name.from_rfc4514_string("CN=faircfl authority")
    now = datetime.now(UTC)
    issued = (
        x509.CertificateBuilder()
        .issuer_name(issuer)
        .not_valid_before(now - timedelta(minutes=5))
        .not_valid_after(now + LIFETIME)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )
    only_signs = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    authority = (
        issued.subject_name(issuer)
        .public_key(signer.public_key())
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(only_signs, critical=True)
        .add_extension(
            x509.SubjectKeyIdentifier.from_public_key(signer.public_key()), critical=False
        )
    )
    names = [x509.IPAddress(ip_address(address)) for address in addresses]
    server = (
        issued.subject_name(x509.Name.from_rfc4514_string("CN=faircfl server"))
        .public_key(key.public_key())
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
    )
    _write_secret(folder / SERVER_KEY, key, PrivateFormat.PKCS8)
    for name, draft in ((CERTIFICATE, server), (AUTHORITY, authority)):
        signed = draft.serial_number(x509.random_serial_number()).sign(signer, hashes.SHA384())
        (folder / name).write_bytes(signed.public_bytes(Encoding.PEM))


def expires_soon(folder: Path) -> bool:
    """A certificate that is missing or damaged needs replacing too."""
    try:
        certificate = x509.load_pem_x509_certificate((folder / CERTIFICATE).read_bytes())
    except (FileNotFoundError, ValueError):
        return True
    return certificate.not_valid_after_utc < datetime.now(UTC) + RENEW_BEFORE


def write_node_key(private: Path, public: Path) -> None:
    key = ec.generate_private_key(ec.SECP384R1())
    _write_secret(private, key, PrivateFormat.OpenSSH)
    public.write_bytes(key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))


def _write_secret(path: Path, key: ec.EllipticCurvePrivateKey, form: PrivateFormat) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(key.private_bytes(Encoding.PEM, form, NoEncryption()))
