"""Console sessions, so that a browser never keeps a key.

A session is two secrets. The cookie, which no script can read, opens the console's own files. The API also wants
the token, in a header that no other site can make a browser send. So a cookie alone reads no data and changes nothing.
"""

import secrets
import time
from collections import defaultdict
from typing import NamedTuple

LIFETIME_S = 12 * 3600
MOST_FOR_A_KEY = 200


class Session(NamedTuple):
    cookie: str
    token: str
    key_digest: str
    expires: float

    def has_token(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(), self.token.encode())


class Sessions:
    """Kept in memory: a restart signs everyone out."""

    def __init__(self) -> None:
        self._by_cookie: dict[str, Session] = {}
        self._by_key: defaultdict[str, list[Session]] = defaultdict(list)

    def begin(self, key_digest: str) -> Session:
        session = Session(secrets.token_urlsafe(32), secrets.token_urlsafe(32), key_digest, time.time() + LIFETIME_S)
        self._by_cookie[session.cookie] = session
        # Counted by key, so that one key's sign-ins cannot push another's out.
        of_key = self._by_key[key_digest]
        of_key.append(session)
        if len(of_key) > MOST_FOR_A_KEY:
            self.end(of_key.pop(0).cookie)
        return session

    def find(self, cookie: str) -> Session | None:
        session = self._by_cookie.get(cookie)
        return session if session and time.time() < session.expires else None

    def end(self, cookie: str) -> None:
        self._by_cookie.pop(cookie, None)
