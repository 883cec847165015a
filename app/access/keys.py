"""Keys, of which only hashes are kept, and the console sessions made from them."""

import hashlib
import hmac
import json
import logging
import secrets
import time
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, Self, get_args

import msgspec
from itsdangerous import Signer

from bumpless.app.journal.journal import Event, Journal
from bumpless.errors import BumplessError, ConflictError, NotFoundError
from bumpless.files import write_atomically

LIFETIME_S = 12 * 3600
MOST_SIGN_OUTS = 200  # for one key within a lifetime, since each is kept

Role = Literal["act", "view", "operator", "admin"]
ALSO = {"operator": ("view",), "admin": get_args(Role)}  # the other roles that one includes
KEYS_FILE = "keys.json"
ENVIRONMENT_KEY = "environment"

log = logging.getLogger("bumpless")


def voucher_of(secret: str) -> str:
    return hmac.digest(secret.encode(errors="replace"), b"console", "sha256").hex()


def _signer(key_digest: str, purpose: str) -> Signer:
    return Signer(key_digest, salt=purpose, key_derivation="hmac", digest_method=hashlib.sha256)


class Session(NamedTuple):
    """A console session, so that a browser never keeps a key.

    It is two secrets. The cookie, which no script can read, opens the console's own files. The API also wants the
    token, in a header that no other site can make a browser send. So a cookie alone reads no data and changes nothing.

    Signing in stores nothing, so a session holds on every replica and outlasts a restart. The cookie carries a voucher,
    which only the key itself can make, and is signed with the key's digest, which only the service keeps. So whoever
    reads the database cannot make a session, and whoever holds one cannot prolong it. Signing out is an event.
    """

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
        return _signer(key_digest, "cookie").sign(f"{self.voucher}.{self.name}.{self.expires}").decode()

    def token(self, key_digest: str) -> str:
        return _signer(key_digest, "token").get_signature(self.name).decode()

    def is_proved_by(self, key_digest: str, cookie: str, token: str | None) -> bool:
        has_token = token is None or _signer(key_digest, "token").verify_signature(self.name, token)
        return has_token and _signer(key_digest, "cookie").validate(cookie)


class SignOuts:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_key: defaultdict[str, dict[str, int]] = defaultdict(dict)  # when each session would have expired
        journal.follow("session", self._apply)

    def include(self, session: Session, key_name: str) -> bool:
        return session.name in self._by_key[key_name] or self.is_spent(key_name)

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


class UnknownKeyError(BumplessError):
    status = 401


class ForbiddenError(BumplessError):
    status = 403


class TooOftenError(BumplessError):
    status = 429


class Key(msgspec.Struct, frozen=True):
    name: str
    role: Role
    digest: str
    voucher_digest: str
    plant: str | None  # its scope; None for every plant
    created: float

    def in_role(self, role: Role) -> "Key":
        if role != self.role and role not in ALSO.get(self.role, ()):
            raise ForbiddenError(f"this needs the role `{role}`, and the key `{self.name}` has `{self.role}`")
        return self

    def sees(self, plant: str) -> bool:
        return self.plant in (None, plant)

    def narrow(self, plant: str | None) -> str | None:
        """The plant that a request is about: the one it names, which must be in the key's scope, else that scope."""
        if plant is None:
            return self.plant
        if not self.sees(plant):
            raise self.refusal()
        return plant

    def refusal(self) -> ForbiddenError:
        return ForbiddenError(f"the key `{self.name}` is for the plant `{self.plant}` alone")


def _digest(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def _secret_in(authorization: bytes | None) -> bytes:
    if authorization is None or authorization[:7].lower() != b"bearer ":
        raise UnknownKeyError("send a key as `Authorization: Bearer KEY`")
    return authorization[7:].strip()


def new_secret() -> str:
    return f"bl_{secrets.token_urlsafe(32)}"


class Keys:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.by_name: dict[str, Key] = {}
        self._by_digest: dict[str, Key] = {}
        self._by_voucher: dict[str, Key] = {}
        self._ever_issued: set[str] = set()
        self.recognize = lru_cache(maxsize=1024)(self._look_up)  # spares each request a hash
        self._sign_outs = SignOuts(journal)
        journal.follow("key", self._apply)

    def admit(self, authorization: bytes | None, role: Role) -> Key:
        return self.recognize(authorization).in_role(role)

    def sign_in(self, authorization: bytes | None) -> tuple[str, str]:
        """A new session's cookie and token."""
        key = self.admit(authorization, "view")
        if self._sign_outs.is_spent(key.name):
            raise TooOftenError(f"the key `{key.name}` has signed out too often today; use another")
        session = Session.begin(_secret_in(authorization).decode(errors="replace"))
        return session.cookie(key.digest), session.token(key.digest)

    async def sign_out(self, cookie: str) -> None:
        if self.is_signed_in(cookie):  # a caller with a key has no session to end
            session, key = self._open_session(cookie, None)
            await self._sign_outs.add(session, key.name)

    def is_signed_in(self, cookie: str) -> bool:
        try:
            self._open_session(cookie, None)
        except UnknownKeyError:
            return False
        return True

    def of_session(self, cookie: str, token: str) -> Key:
        return self._open_session(cookie, token)[1]

    async def create(self, name: str, role: Role, who: str, plant: str | None = None) -> tuple[str, bool]:
        """The secret, which cannot be shown again, and whether the key is on disk."""
        if name in self.by_name or name == ENVIRONMENT_KEY:
            raise ConflictError(f"the name `{name}` is taken")
        secret = new_secret()
        return secret, await self._add(name, role, secret, who, plant)

    async def revoke(self, name: str, who: str) -> bool:
        if name not in self.by_name:
            raise NotFoundError(f"there is no key named `{name}`")
        if [key.name for key in self.by_name.values() if key.role == "admin" and key.plant is None] == [name]:
            raise ConflictError(f"`{name}` is the only admin key for every plant; make another first")
        return await self._journal.record("key", None, name, "revoke", who, None, {})

    async def provide_first(self, admin_key: str | None, data: Path) -> None:
        """Takes a key from the environment, or makes one for each role at the first start."""
        if admin_key:
            current = self.by_name.get(ENVIRONMENT_KEY)
            digest = _digest(admin_key.strip().encode())
            # A key that was revoked stays revoked, though it still stands in the environment.
            if digest not in self._ever_issued or (current and current.digest != digest):
                await self._add(ENVIRONMENT_KEY, "admin", admin_key.strip(), "start")
        elif not self._ever_issued:
            made = {role: new_secret() for role in get_args(Role)}
            write_atomically(data / KEYS_FILE, json.dumps(made, indent=2).encode() + b"\n", private=True)
            for role, secret in made.items():
                await self._add(role, role, secret, "start")
            log.info("made a key for each role, and saved them in %s", data / KEYS_FILE)

    def _look_up(self, authorization: bytes | None) -> Key:
        key = self._by_digest.get(_digest(_secret_in(authorization)))
        if key is None:
            raise UnknownKeyError("the key is unknown or has been revoked")
        return key

    def _open_session(self, cookie: str, token: str | None) -> tuple[Session, Key]:
        """A refusal says why the session has ended. A browser drops the cookie of one that has expired."""
        session = Session.claimed_by(cookie)
        if session is None or time.time() >= session.expires:
            raise UnknownKeyError(f"the session has expired; one lasts {LIFETIME_S // 3600} hours")
        if (key := self._by_voucher.get(_digest(session.voucher.encode()))) is None:
            raise UnknownKeyError("the key has been revoked")
        if not session.is_proved_by(key.digest, cookie, token):
            raise UnknownKeyError("this browser has signed in again since, or the session is not this service's")
        if self._sign_outs.include(session, key.name):
            raise UnknownKeyError("the session was ended by signing out")
        return session, key

    async def _add(self, name: str, role: Role, secret: str, who: str, plant: str | None = None) -> bool:
        digests = {"digest": _digest(secret.encode()), "voucher_digest": _digest(voucher_of(secret).encode())}
        return await self._journal.record(
            "key", None, name, "create", who, None, {"role": role, "plant": plant, **digests}
        )

    def _apply(self, event: Event) -> None:
        self.by_name.pop(event.subject, None)
        if event.state:
            self.by_name[event.subject] = Key(event.subject, created=event.time, **event.state)
            self._ever_issued.add(event.state["digest"])
        self._by_digest = {key.digest: key for key in self.by_name.values()}
        self._by_voucher = {key.voucher_digest: key for key in self.by_name.values()}
        self.recognize.cache_clear()
