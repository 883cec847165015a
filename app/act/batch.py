"""Splits the body of `POST /act/batch` into its requests. Each is checked by itself, so a bad one costs no other."""

from collections.abc import Iterator

import msgspec

from bumpless.app.act.admission import check_count
from bumpless.errors import BumplessError
from bumpless.jsontext import check_value_count

MAX_VALUES = 6_000_000


class Batch(msgspec.Struct, forbid_unknown_fields=True):
    requests: list[msgspec.Raw]


_decode = msgspec.json.Decoder(Batch).decode


def split(body: bytes) -> list[bytes]:
    """Each request as it was sent."""
    check_value_count(body, MAX_VALUES, "the batch")
    # Dead sensors send these, which are no JSON. Numbers of the same length keep everything in its place.
    strict = body.replace(b"NaN", b"1e0").replace(b"Infinity", b"1e000000")
    try:
        requests = _decode(strict).requests
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise BumplessError(f'expected {{"requests": [...]}}: {error}') from None
    check_count(len(requests))
    return list(map(bytes, requests) if strict == body else _originals(requests, strict, body))


def _originals(requests: list[msgspec.Raw], strict: bytes, body: bytes) -> Iterator[bytes]:
    end = strict.index(b"[") + 1
    for request in requests:
        start = strict.index(request, end)
        end = start + len(request)
        yield body[start:end]
