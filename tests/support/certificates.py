"""Throwaway certificate authorities."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

LOOPBACK = (x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1")))


class Authority:
    """`ca` is the path of its certificate."""

    def __init__(self, folder, name="ca"):
        self._folder, self._name = Path(folder), name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.ca = self._sign(name, self._key, x509.BasicConstraints(ca=True, path_length=None), (-1, 1))

    def issue(self, name, hosts=LOOPBACK, days=(-1, 1), encryption=None):
        """Writes NAME.crt and NAME.key, and returns their paths by the keys `cert` and `key`."""
        key, key_file = ec.generate_private_key(ec.SECP256R1()), self._folder / f"{name}.key"
        key_file.write_bytes(
            key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, encryption or NoEncryption())
        )
        return {"cert": self._sign(name, key, x509.SubjectAlternativeName(hosts), days), "key": str(key_file)}

    def _sign(self, name, key, extension, days):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={text}") for text in (name, self._name))
        start, end = (datetime.now(UTC) + timedelta(days=offset) for offset in days)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), start, end
        )
        certificate = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        file = self._folder / f"{name}.crt"
        file.write_bytes(certificate.public_bytes(Encoding.PEM))
        return str(file)
