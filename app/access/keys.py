"""Keys. Only their hashes are kept."""

import hashlib
import json
import logging
import secrets
from functools import lru_cache
from pathlib import Path
from typing import Literal, get_args

import msgspec

from bumpless.app.access.sessions import Sessions
from bumpless.app.disk import write_private
from bumpless.app.journal.event import Event
from bumpless.app.journal.journal import Journal
from bumpless.errors import BumplessError, ConflictError, NotFoundError

Role = Literal["act", "view", "admin"]
KEYS_FILE = "keys.json"
ENVIRONMENT_KEY = "environment"

log = logging.getLogger("bumpless")


class UnknownKeyError(BumplessError):
    status = 401


class WrongRoleError(BumplessError):
    status = 403


class Key(msgspec.Struct, frozen=True):
    name: str
    role: Role
    digest: str
    created: float = 0.0


def _digest(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def _check_role(key: Key, role: Role) -> Key:
    if key.role not in (role, "admin"):
        raise WrongRoleError(f"this needs the role `{role}`, and the key `{key.name}` has `{key.role}`")
    return key


def new_secret() -> str:
    return f"bl_{secrets.token_urlsafe(32)}"


class Keys:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.by_name: dict[str, Key] = {}
        self._by_digest: dict[str, Key] = {}
        self._ever_issued: set[str] = set()
        self._recognize = lru_cache(maxsize=1024)(self._look_up)  # spares each request a hash
        self.sessions = Sessions()
        journal.follow("key", self._apply)

    def admit(self, authorization: bytes | None, role: Role) -> Key:
        return _check_role(self._recognize(authorization), role)

    def is_signed_in(self, cookie: str) -> bool:
        session = self.sessions.find(cookie)
        return session is not None and session.key_digest in self._by_digest

    def admit_session(self, cookie: str, token: str, role: Role) -> Key:
        session = self.sessions.find(cookie)
        if session is None or not session.has_token(token) or session.key_digest not in self._by_digest:
            raise UnknownKeyError("the session has ended, or its key has been revoked; sign in again")
        return _check_role(self._by_digest[session.key_digest], role)

    async def create(self, name: str, role: Role, who: str) -> tuple[str, bool]:
        """The secret, which cannot be shown again, and whether the key is on disk."""
        if name in self.by_name or name == ENVIRONMENT_KEY:
            raise ConflictError(f"the name `{name}` is taken")
        secret = new_secret()
        return secret, await self._add(name, role, secret, who)

    async def revoke(self, name: str, who: str) -> bool:
        if name not in self.by_name:
            raise NotFoundError(f"there is no key named `{name}`")
        if [key.name for key in self.by_name.values() if key.role == "admin"] == [name]:
            raise ConflictError(f"`{name}` is the only admin key; make another first")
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
            write_private(data / KEYS_FILE, json.dumps(made, indent=2).encode() + b"\n")
            for role, secret in made.items():
                await self._add(role, role, secret, "start")
            log.info("made an act, a view and an admin key, and saved them in %s", data / KEYS_FILE)

    def _look_up(self, authorization: bytes | None) -> Key:
        if authorization is None or authorization[:7].lower() != b"bearer ":
            raise UnknownKeyError("send a key as `Authorization: Bearer KEY`")
        key = self._by_digest.get(_digest(authorization[7:].strip()))
        if key is None:
            raise UnknownKeyError("the key is unknown or has been revoked")
        return key

    async def _add(self, name: str, role: Role, secret: str, who: str) -> bool:
        state = {"role": role, "digest": _digest(secret.encode())}
        return await self._journal.record("key", None, name, "create", who, None, state)

    def _apply(self, event: Event) -> None:
        self.by_name.pop(event.subject, None)
        if event.state:
            self.by_name[event.subject] = Key(event.subject, event.state["role"], event.state["digest"], event.time)
            self._ever_issued.add(event.state["digest"])
        self._by_digest = {key.digest: key for key in self.by_name.values()}
        self._recognize.cache_clear()
