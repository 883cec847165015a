"""What the service says of itself on standard error: lines for a person, or one JSON object a line for a collector."""

import logging
import sys
from datetime import UTC, datetime
from typing import Literal

import msgspec

from bumpless.app.journal.event import Event

LogFormat = Literal["text", "json"]

log = logging.getLogger("bumpless")


class JsonLines(logging.Formatter):
    """A record may bring more keys, as `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().encode(errors="replace").decode(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info).encode(errors="replace").decode()
        return msgspec.json.encode(line).decode()


def configure(log_format: LogFormat | None) -> None:
    """With no format named, a terminal gets text and anything else JSON."""
    handler = logging.StreamHandler()
    is_text = sys.stderr.isatty() if log_format is None else log_format == "text"
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s") if is_text else JsonLines())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)


def announce(event: Event) -> None:
    """Who changed what. The event's state stays out: a key's holds its hashes."""
    fields = {name: getattr(event, name) for name in ("kind", "plant", "subject", "action", "who", "why")}
    log.info("%s %r: %s, by %s", event.kind, event.subject, event.action, event.who, extra={"fields": fields})
