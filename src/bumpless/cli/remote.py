"""What the commands that talk to a running service share."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from bumpless.cli.root import FILE, json_option, print_json
from bumpless.cli.serve import DEFAULT_DATA
from bumpless.errors import BumplessError

Report = tuple[Any, str]  # for --json, and for people
ServiceAddress = tuple[str, str | None, Path | None]  # URL, key and CA
LOOPBACK = ("127.0.0.1", "localhost", "::1")
UNSAVED = "Warning: this is in force, but not on disk or not on every replica. A restart may undo it."


def with_service(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --url, --key and --ca, and passes them first, as a client's arguments."""

    @click.option("--url", envvar="BUMPLESS_URL", default="http://127.0.0.1:8000", show_envvar=True)
    @click.option("--key", envvar=["BUMPLESS_KEY", "BUMPLESS_ADMIN_KEY"], show_envvar=True)
    @click.option("--ca", type=FILE, envvar="BUMPLESS_CA", show_envvar=True, help="The certificate of a private CA.")
    @functools.wraps(command)
    def located(url: str, key: str | None, ca: Path | None, **options: Any) -> Any:
        return command((url, key or _saved_key(url, ca), ca), **options)

    return located


def with_client(command: Callable[..., Any]) -> Callable[..., Any]:
    """The same, and passes a connected client instead."""

    @with_service
    @functools.wraps(command)
    def connected(service: ServiceAddress, **options: Any) -> Any:
        from bumpless.client import Client

        with Client(*service) as client:
            return command(client, **options)

    return connected


def reporting(command: Callable[..., Report]) -> Callable[..., None]:
    """Adds --json, and prints what the command returns."""

    @json_option
    @functools.wraps(command)
    def report(*args: Any, as_json: bool, **options: Any) -> None:
        reply, text = command(*args, **options)
        print_json(reply) if as_json else click.echo(text)
        if reply.get("saved") is False:
            click.echo(UNSAVED, err=True)
        if reply.get("ok") is False:
            raise click.exceptions.Exit(1)

    return report


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def values(action: Mapping[str, float]) -> str:
    return " ".join(f"{name}={value:.4g}" for name, value in action.items())


def printable(text: str) -> str:
    """A caller's text must not steer the terminal."""
    return text if text.isprintable() else text.encode("unicode_escape").decode()


def _saved_key(url: str, ca: Path | None) -> str | None:
    """The admin key that a service on this machine made for itself. It is sent to no other."""
    from bumpless.client.calls import check_owner, service_address

    path = Path(os.getenv("BUMPLESS_DATA", DEFAULT_DATA), "keys.json")
    if service_address(url).host not in LOOPBACK or not path.is_file():
        return None
    try:
        key = str(json.loads(path.read_bytes())["admin"])
    except (ValueError, LookupError, TypeError):
        raise BumplessError(f"{path} holds no admin key: pass one with --key, or set BUMPLESS_KEY") from None
    check_owner(url, ca, path.parent)
    return key
