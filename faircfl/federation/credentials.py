"""This module makes the server's TLS certificate and the nodes' keys."""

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

from continual.runtime.storage import write_atomically

AUTHORITY = "ca.crt"
CERTIFICATE = "server.crt"
SERVER_KEY = "server.key"
LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=30)
_SIGNS_ONLY_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


def write_certificates(folder: Path, addresses: Iterable[str]) -> None:
    """Write a new authority's certificate, and the server's key and certificate for these IPs.

    The authority's key is not kept, so it signs nothing but this server.
    """
    authority_key, server_key = _new_key(), _new_key()
    authority_public = authority_key.public_key()
    authority_name = x509.Name.from_rfc4514_string("CN=faircfl authority")
    now = datetime.now(UTC)
    common = (
        x509.CertificateBuilder()
        .issuer_name(authority_name)
        .not_valid_before(now - timedelta(minutes=5))  # clocks may differ
        .not_valid_after(now + LIFETIME)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_public), critical=False
        )
    )
    authority = (
        common.subject_name(authority_name)
        .public_key(authority_public)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_ONLY_CERTIFICATES, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(authority_public), critical=False)
    )
    server_addresses = [x509.IPAddress(ip_address(address)) for address in addresses]
    server = (
        common.subject_name(x509.Name.from_rfc4514_string("CN=faircfl server"))
        .public_key(server_key.public_key())
        .add_extension(x509.SubjectAlternativeName(server_addresses), critical=False)
    )
    _write_secret(folder / SERVER_KEY, server_key, PrivateFormat.PKCS8)
    for file, builder in ((CERTIFICATE, server), (AUTHORITY, authority)):
        numbered = builder.serial_number(x509.random_serial_number())
        certificate = numbered.sign(authority_key, hashes.SHA384())
        write_atomically(folder / file, certificate.public_bytes(Encoding.PEM))


def needs_renewal(folder: Path) -> bool:
    """Return whether the server's certificate is missing, damaged or about to expire."""
    try:
        certificate = x509.load_pem_x509_certificate((folder / CERTIFICATE).read_bytes())
    except (FileNotFoundError, ValueError):
        return True
    return certificate.not_valid_after_utc < datetime.now(UTC) + RENEW_BEFORE


def write_node_key(private: Path, public: Path) -> None:
    """Write a new pair of keys with which a SuperNode proves who it is."""
    key = _new_key()
    _write_secret(private, key, PrivateFormat.OpenSSH)
    write_atomically(public, key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _write_secret(path: Path, key: ec.EllipticCurvePrivateKey, form: PrivateFormat) -> None:
    """Write a private key to a file that only its owner can read."""
    write_atomically(path, key.private_bytes(Encoding.PEM, form, NoEncryption()))
