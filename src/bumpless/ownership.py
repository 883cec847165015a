"""How a service proves that a data folder is its own, before a command hands it the key that is saved there.

Anything can listen on a port of this machine, such as a tunnel to another service.
"""

import hmac
import secrets
from contextlib import suppress
from pathlib import Path

from bumpless.files import write_atomically

CHALLENGE_HEADER, PROOF_HEADER = "X-Bumpless-Challenge", "X-Bumpless-Proof"
SECRET_FILE = "service.secret"


def renew_secret(data: Path) -> bytes:
    """At each start, so that a copy of the folder has another. A full disk keeps the old one."""
    with suppress(OSError):
        write_atomically(data / SECRET_FILE, secrets.token_bytes(32), private=True)
    return read_secret(data) or secrets.token_bytes(32)


def read_secret(data: Path) -> bytes | None:
    with suppress(OSError):
        return (data / SECRET_FILE).read_bytes() or None
    return None


def proof(secret: bytes, challenge: str, port: int) -> str:
    """It names the port, so that whoever listens on another cannot pass the challenge on."""
    return hmac.digest(secret, f"{port} {challenge}".encode(), "sha256").hex()
