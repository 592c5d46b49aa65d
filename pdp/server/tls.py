"""Server certificates, checked at boot and followed as they rotate."""

import logging
import ssl
from pathlib import Path

import grpc

from pdp.core.errors import Invalid
from pdp.policy.config import Tls

log = logging.getLogger(__name__)


class Certificates:
    def __init__(self, tls: Tls) -> None:
        if not (tls.cert and tls.key):
            raise Invalid("TLS needs both --tls-cert and --tls-key (tls.cert and tls.key in the config file)")
        self._tls = tls
        self._serving = self._read()
        self._check()
        self._complaint = ""

    def credentials(self) -> grpc.ServerCredentials:
        """grpcio asks for the newest certificate before each handshake."""
        return grpc.dynamic_ssl_server_credentials(
            self._configuration(), self._rotated, require_client_authentication=bool(self._tls.client_ca)
        )

    def _rotated(self) -> grpc.ServerCertificateConfiguration:
        try:
            if (found := self._read()) != self._serving:
                self._check()
                if self._read() == found:  # Else what was checked is not what was read.
                    self._serving = found
                    log.info("the rotated TLS certificate is in use")
            self._complaint = ""
        except Invalid as error:
            if str(error) != self._complaint:
                log.error("the old TLS certificate keeps serving: %s", error)
            self._complaint = str(error)
        return self._configuration()

    def _configuration(self) -> grpc.ServerCertificateConfiguration:
        cert, key, client_ca = self._serving
        return grpc.ssl_server_certificate_configuration([(key, cert)], root_certificates=client_ca or None)

    def _read(self) -> list[bytes]:
        files = (self._tls.cert, self._tls.key, self._tls.client_ca)
        try:
            return [Path(file).read_bytes() if file else b"" for file in files]
        except OSError as error:
            raise Invalid(f"the TLS file {error.filename} cannot be read: {error.strerror}") from None

    def _check(self) -> None:
        """grpcio accepts anything here, and fails each handshake later."""
        cert, key, client_ca = self._tls.cert, self._tls.key, self._tls.client_ca
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        for file in filter(None, (cert, client_ca)):
            try:
                context.load_verify_locations(file)
            except OSError:
                raise Invalid(f"{file} is not a certificate in PEM format") from None
        try:
            context.load_cert_chain(cert, key, password="")
        except OSError as error:
            if getattr(error, "reason", "") in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                raise Invalid(f"the key {key} does not match the certificate {cert}") from None
            raise Invalid(f"{key} is not a usable, unencrypted private key in PEM format") from None
