"""An authority that signs one certificate: the server's."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedwear_common.protocol.identities import private_pem

_LIFETIME = timedelta(days=3650)


def issue(host: str) -> tuple[bytes, bytes, bytes]:
    """The authority's certificate, the server's, and the server's key, as PEM.

    The authority's key is dropped: nothing else can ever be signed in its name.
    """
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer, now = _name("fedwear authority"), datetime.now(UTC)

    def certificate(
        name: x509.Name, own: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        authority = own is signer
        builder = x509.CertificateBuilder(
            issuer,
            name,
            own.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + _LIFETIME,
        ).add_extension(x509.BasicConstraints(authority, 0 if authority else None), True)
        for extension in (
            x509.KeyUsage(True, False, False, False, False, authority, False, False, False),
            x509.SubjectKeyIdentifier.from_public_key(own.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, False)
        return builder.sign(signer, SHA256()).public_bytes(Encoding.PEM)

    # nginx and `server run` reach the SuperLink on loopback, under the same certificate.
    hosts = x509.SubjectAlternativeName(map(_host, dict.fromkeys([host, "localhost", "127.0.0.1"])))
    serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    server = certificate(_name("fedwear server"), key, hosts, serves)
    return certificate(issuer, signer), server, private_pem(key)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
