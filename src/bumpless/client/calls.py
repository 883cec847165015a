"""One HTTP call and its reply, apart from how it is sent."""

import ipaddress
import os
import secrets
import socket
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx
from pydantic_core import from_json, to_json

from bumpless.errors import BumplessError
from bumpless.ownership import CHALLENGE_HEADER, PROOF_HEADER, proof, read_secret

DEFAULT_URL = "http://127.0.0.1:8000"


class ServiceError(BumplessError):
    """The service refused, or could not be reached; then `status` is 0."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_transient(self) -> bool:
        """Whether the same call could succeed a moment later."""
        return self.status in (0, 408, 429) or self.status >= 500


class Call(NamedTuple):
    method: str
    path: str
    body: bytes | None = None
    query: Mapping[str, Any] | None = None
    timeout_s: float | None = 30.0

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        query = {name: value for name, value in (self.query or {}).items() if value is not None}
        return http.build_request(self.method, self.path, content=self.body, params=query, timeout=self.timeout_s)


def connection(url: str | None, key: str | None, ca: Path | str | None) -> dict[str, Any]:
    """Settings for an httpx client."""
    url, key = url or os.getenv("BUMPLESS_URL") or DEFAULT_URL, (key or os.getenv("BUMPLESS_KEY") or "").strip()
    if not key:
        raise BumplessError("a key is needed: pass one, or set BUMPLESS_KEY")
    if not (key.isascii() and key.isprintable()):
        raise BumplessError("the key holds characters that no key has")
    address = service_address(url)
    # httpx's own 5 s would open a new connection for every decision of a slower loop.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=300)
    headers, trusted = {"Authorization": f"Bearer {key}"}, _trusting(ca or os.getenv("BUMPLESS_CA"))
    by_proxy = not is_this_machine(address)  # httpx would hand HTTP_PROXY the key even for 127.0.0.1
    return {"base_url": address, "headers": headers, "limits": limits, "verify": trusted, "trust_env": by_proxy}


def check_owner(url: str, ca: Path | None, data: Path) -> None:
    """That what listens at a loopback URL is the service of this data folder. No key is sent."""
    address, challenge = service_address(url), secrets.token_hex(16)
    with httpx.Client(base_url=address, verify=_trusting(ca), trust_env=False, timeout=30) as http:
        try:
            given = http.get("/healthz", headers={CHALLENGE_HEADER: challenge}).headers.get(PROOF_HEADER)
        except httpx.HTTPError as error:
            raise unanswered(http, error) from None
    secret, port = read_secret(data), address.port or (443 if address.scheme == "https" else 80)
    if secret is None or given != proof(secret, challenge, port):
        raise BumplessError(
            f"a key is needed: {address} is not the service of the data folder {data}, so the key that is saved there "
            "is not sent. Pass one with --key, or set BUMPLESS_KEY"
        )


def service_address(url: str) -> httpx.URL:
    """Where a client connects to, given what a user wrote."""
    try:
        return httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise BumplessError(f"`{url}` is not a URL: {error}") from None


def is_this_machine(url: httpx.URL | str) -> bool:
    """Whether the URL names loopback, this host or one of its addresses. No name is looked up, and nothing is sent."""
    host = httpx.URL(url).host.rstrip(".")
    if host in ("localhost", socket.gethostname().lower()) or host.endswith(".localhost"):
        return True
    try:
        found = socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM, flags=socket.AI_NUMERICHOST)
        family, kind, _, _, address = found[0]
        if not ipaddress.ip_address(address[0]).is_loopback:
            with socket.socket(family, kind) as probe:
                probe.bind(address)  # only an address of our own can be bound
    except (OSError, UnicodeError):
        return False
    return True


def _trusting(ca: Path | str | None) -> ssl.SSLContext:
    """That CA alone, else the public ones."""
    try:
        return ssl.create_default_context(cafile=ca) if ca else httpx.create_ssl_context()
    except OSError as error:
        raise BumplessError(f"{ca} is not a readable PEM certificate: {error.strerror}") from None


def segment(name: str) -> str:
    """A name as one step of a path."""
    return quote(name, safe="").replace(".", "%2E")


def encode(body: object) -> bytes:
    """JSON that lets NaN through, as the service does, and takes NumPy's values."""
    return to_json(body, fallback=lambda value: value.tolist())


def read_reply(response: httpx.Response) -> Any:
    try:
        content = from_json(response.content)
    except ValueError:
        status = 0 if response.is_success else response.status_code
        raise ServiceError(f"{response.url} answered {response.status_code} with no JSON", status) from None
    if not response.is_success:
        detail = content.get("detail", content) if isinstance(content, dict) else content
        raise ServiceError(str(detail), response.status_code)
    return content


def unanswered(http: httpx.Client | httpx.AsyncClient, error: Exception) -> ServiceError:
    advice = "; for a private CA, set BUMPLESS_CA to its certificate" if "CERTIFICATE_VERIFY" in str(error) else ""
    return ServiceError(f"no answer from {http.base_url}: {str(error) or 'timed out'}{advice}")
