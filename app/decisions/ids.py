"""An id is 32 hex digits: 12 of milliseconds since 1970, 8 of the writer and 12 of the sequence number."""


def id_prefix(seconds: float) -> str:
    return f"{int(seconds * 1000):012x}"


def first_id(ms: int) -> str:
    return f"{ms:012x}".ljust(32, "0")


def first_id_at(seconds: float) -> str:
    return first_id(int(seconds * 1000))


def ms_of(decision_id: str) -> int:
    return int(decision_id[:12], 16)
