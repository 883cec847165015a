"""Guards on users' text: JSON before it is parsed, and cells on their way into a CSV file."""

from bumpless.errors import TooLargeError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_value_count(text: bytes, most: int, what: str) -> None:
    """Once read, a value takes up to 60 bytes of memory, however short its text."""
    if len(text) > most and sum(map(text.count, (b",", b"[", b"{"))) > most:
        raise TooLargeError(f"{what} holds more than {most:,} values")


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(FORMULA_STARTS) else cell
