"""The service's own certificate, where it speaks HTTPS itself."""

import ssl
from pathlib import Path
from typing import NoReturn

from bumpless.errors import BumplessError


def server_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """None for plain HTTP. The key may be in the certificate's file."""
    if certificate is None:
        if key is not None:
            raise BumplessError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)  # TLS 1.2 or later

    def refuse_passphrase() -> NoReturn:  # OpenSSL would wait for one at the terminal, and a restart with it
        raise BumplessError(f"{key or certificate} is locked with a passphrase; give the key without one")

    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except OSError as error:
        files = f"{certificate} and {key} are" if key else f"{certificate} is"
        raise BumplessError(f"{files} not a PEM certificate with its private key: {error.strerror}") from None
    return context
