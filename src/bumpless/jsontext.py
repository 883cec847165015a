"""A limit on JSON that is checked before parsing it."""

from bumpless.errors import TooLargeError


def check_value_count(text: bytes, most: int, what: str) -> None:
    """Once read, a value takes up to 60 bytes of memory, however short its text."""
    if len(text) > most and sum(map(text.count, (b",", b"[", b"{"))) > most:
        raise TooLargeError(f"{what} holds more than {most:,} values")
