"""A private certificate authority, which signs the TLS certificate of a server or a helper."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY_LIFETIME = timedelta(days=3650)
SERVER_LIFETIME = timedelta(days=820)  # Apple's systems refuse one that lasts over 825 days.


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def authority_certificate(signer: ec.EllipticCurvePrivateKey) -> bytes:
    return _certificate("fedwear authority", signer, signer, AUTHORITY_LIFETIME)


def host_certificate(
    host: str,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    lifetime: timedelta = SERVER_LIFETIME,
) -> bytes:
    """Returns a PEM certificate for a host's name or address, and for loopback."""
    # nginx and `server run` reach the SuperLink on loopback, under the same certificate.
    hosts = x509.SubjectAlternativeName(map(_host, dict.fromkeys([host, "localhost", "127.0.0.1"])))
    serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return _certificate("fedwear server", key, signer, lifetime, hosts, serves)


def time_left(certificate: str) -> timedelta:
    expiry = x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc
    return expiry - datetime.now(UTC)


def _certificate(
    name: str,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    lifetime: timedelta,
    *extensions: x509.ExtensionType,
) -> bytes:
    authority, now = key is signer, datetime.now(UTC)
    builder = x509.CertificateBuilder(
        _name("fedwear authority"),
        _name(name),
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=1),
        now + lifetime,
    ).add_extension(x509.BasicConstraints(authority, 0 if authority else None), True)
    for extension in (
        x509.KeyUsage(True, False, False, False, False, authority, False, False, False),
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        *extensions,
    ):
        builder = builder.add_extension(extension, False)
    return builder.sign(signer, SHA256()).public_bytes(Encoding.PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
