"""Console sessions, so that a browser never keeps a key.

A session is two secrets. The cookie, which no script can read, opens the console's own files. The API also wants
the token, in a header that no other site can make a browser send. So a cookie alone reads no data and changes nothing.

Signing in stores nothing, so a session holds on every replica and outlasts a restart. The cookie carries a voucher,
which only the key itself can make, and is signed with the key's digest, which only the service keeps. So whoever reads
the database cannot make a session, and whoever holds a session cannot prolong it. Signing out is an event.
"""

import hmac
import secrets
import time
from collections import defaultdict
from typing import NamedTuple, Self

from bumpless.app.journal.event import Event
from bumpless.app.journal.journal import Journal

LIFETIME_S = 12 * 3600
MOST_SIGN_OUTS = 200  # for one key within a lifetime, since each is kept


def _sign(secret: str, text: str) -> str:
    return hmac.digest(secret.encode(errors="replace"), text.encode(errors="replace"), "sha256").hex()


def _same(one: str, other: str) -> bool:
    return secrets.compare_digest(one.encode(errors="replace"), other.encode(errors="replace"))


def voucher_of(secret: str) -> str:
    return _sign(secret, "console")


class Session(NamedTuple):
    voucher: str
    name: str
    expires: int

    @classmethod
    def begin(cls, secret: str) -> Self:
        return cls(voucher_of(secret), secrets.token_hex(16), int(time.time()) + LIFETIME_S)

    @classmethod
    def claimed_by(cls, cookie: str) -> Self | None:
        """What a cookie says of itself. `is_proved_by` tells whether that is so."""
        try:
            voucher, name, expires, _ = cookie.split(".")
            return cls(voucher, name, int(expires))
        except ValueError:
            return None

    def cookie(self, key_digest: str) -> str:
        claim = f"{self.voucher}.{self.name}.{self.expires}"
        return f"{claim}.{_sign(key_digest, claim)}"

    def token(self, key_digest: str) -> str:
        return _sign(key_digest, f"token.{self.name}")

    def is_proved_by(self, key_digest: str, cookie: str, token: str | None) -> bool:
        return _same(cookie, self.cookie(key_digest)) and (token is None or _same(token, self.token(key_digest)))


class SignOuts:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_key: defaultdict[str, dict[str, int]] = defaultdict(dict)  # when each session would have expired
        journal.follow("session", self._apply)

    def has_ended(self, session: Session, key_name: str) -> bool:
        return time.time() >= session.expires or session.name in self._by_key[key_name] or self.is_spent(key_name)

    def is_spent(self, key_name: str) -> bool:
        now = time.time()
        return sum(expires > now for expires in self._by_key[key_name].values()) >= MOST_SIGN_OUTS

    async def add(self, session: Session, key_name: str) -> bool:
        return await self._journal.record(
            "session", None, session.name, "sign out", key_name, None, {"expires": session.expires}
        )

    def _apply(self, event: Event) -> None:
        if event.state["expires"] > time.time():
            self._by_key[event.who][event.subject] = event.state["expires"]
