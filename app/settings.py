"""How a service is set up. `bumpless serve` fills this in from its options and the environment."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

LogFormat = Literal["text", "json"]


@dataclass(frozen=True)
class Settings:
    policies: Path
    data: Path
    host: str = "127.0.0.1"
    port: int = 8000
    caller_clock: bool = False
    database_url: str | None = field(default=None, repr=False)
    memory_url: str | None = field(default=None, repr=False)
    admin_key: str | None = field(default=None, repr=False)
    notify_urls: tuple[str, ...] = field(default=(), repr=False)
    notify_every_s: float = 60.0
    retention_days: float | None = None
    max_devices: int = 200_000
    tls_cert: Path | None = None
    tls_key: Path | None = None
    log_format: LogFormat | None = None

    @property
    def database(self) -> str:
        return self.database_url or f"sqlite:///{self.data.resolve() / 'bumpless.db'}"

    @property
    def is_replica(self) -> bool:
        return bool(self.memory_url)

    @property
    def restoring(self) -> Path:
        """A folder that exists while a restore is under way."""
        return self.data / "restoring"

    @property
    def spool(self) -> Path:
        return self.data / "spool.db"

    @property
    def devices(self) -> Path:
        return self.data / "devices.db"
