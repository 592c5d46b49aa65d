"""Reading TLS files. grpcio accepts anything in them, and then fails each handshake without saying why."""

import ssl
from codecs import BOM_UTF8
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

File = str | Path | None

_OUT_OF_DATE = {9: "is not valid yet", 10: "has expired"}  # By OpenSSL's verification code.
_END = b"-----END CERTIFICATE-----"


class BadTlsFile(OSError):
    """The message names the file."""


class Pem(NamedTuple):
    ca: bytes | None
    key: bytes | None
    cert: bytes | None


def read(ca: File, key: File, cert: File) -> Pem:
    try:
        return Pem(*(Path(file).read_bytes().removeprefix(BOM_UTF8) if file else None for file in (ca, key, cert)))
    except OSError as error:
        raise BadTlsFile(f"the TLS file {error.filename} cannot be read: {error.strerror}") from None


def read_checked(ca: File, key: File, cert: File) -> Pem:
    found = read(ca, key, cert)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    for file in filter(None, (cert, ca)):
        try:
            context.load_verify_locations(file)
        except OSError:
            raise BadTlsFile(f"{file} is not a certificate in PEM format") from None
    if cert and found.cert:
        try:
            context.load_cert_chain(cert, key, password="")
        except OSError as error:
            if getattr(error, "reason", "") in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                raise BadTlsFile(f"the key {key} does not match the certificate {cert}") from None
            raise BadTlsFile(f"{key} is not a usable, unencrypted private key in PEM format") from None
        if fault := _date_fault(context, found.cert):
            raise BadTlsFile(f"the certificate {cert} {fault}")
    if read(ca, key, cert) != found:  # The ssl module reads only paths, so it may have checked other bytes.
        raise BadTlsFile(f"{cert or ca} changed while it was being read")
    return found


def _date_fault(server: ssl.SSLContext, chain: bytes) -> str | None:
    """The ssl module looks at dates only in a handshake, so this holds one in memory."""
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.check_hostname = False
    client.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    client.load_verify_locations(cadata=(chain.partition(_END)[0] + _END).decode("ascii", "ignore"))
    inward, outward = ssl.MemoryBIO(), ssl.MemoryBIO()
    caller, callee = client.wrap_bio(outward, inward), server.wrap_bio(inward, outward, server_side=True)
    try:
        for side in (caller, callee, caller):
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLError as error:
        return _OUT_OF_DATE.get(getattr(error, "verify_code", 0))
    return None
