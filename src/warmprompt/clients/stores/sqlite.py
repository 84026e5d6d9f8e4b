"""A SQLite file as a store, for the processes of one machine."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

from ...errors import PromptError
from .base import WEEK, checked_expiry

#: The table's name holds the version of its layout. Each entry has a version of its own.
_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS warmprompt_1 (key BLOB PRIMARY KEY, expires REAL NOT NULL, value BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS warmprompt_1_expires ON warmprompt_1 (expires);
"""
_GET = "SELECT value FROM warmprompt_1 WHERE key = ? AND expires > ?"
_SET = """
    INSERT INTO warmprompt_1 VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, value = excluded.value
"""
_LOCK_SECONDS = 1.0  #: For which a write waits for another process's.
_SWEEP_SECONDS = 60
_OWNER_ONLY = 0o600


class SQLiteStore:
    """Keeps conversations in a file, so that they outlast a restart and any process of the machine can serve them.

    Args:
        path: The file, on a local disk. It and its folder are created, and only its owner can read it.
        expire: Seconds after a conversation's last call at which its state goes.
    """

    def __init__(self, path: str | os.PathLike[str], *, expire: int = WEEK) -> None:
        if not isinstance(path, str | os.PathLike) or os.fspath(path) in ("", ":memory:"):
            raise PromptError(f"path={path!r} must name a file; for state in this process alone, use MemoryStore().")
        self._expire = checked_expiry(expire)
        self._path = Path(path).expanduser().resolve()
        self.origin = self._path
        self._connection: sqlite3.Connection | None = None
        self._was_locked, self._next_sweep = False, 0.0
        try:
            with _LOCK:
                _make_private(self._path)
        except OSError as error:
            raise PromptError(f"{path} cannot hold the state: {error.strerror}. Choose another file.") from error

    def get(self, key: str) -> bytes | None:
        """Return the value of a key, or None."""
        with self._connected() as database:
            return _value_of(database, key)

    def get_at_once(self, key: str) -> bytes | None:
        """`get`, or `BlockingIOError` if it might wait. In an open file, a read does not wait for a writer."""
        if not _LOCK.acquire(blocking=False):
            raise BlockingIOError
        try:
            if self._connection is None:
                raise BlockingIOError
            return self.get(key)
        finally:
            _LOCK.release()

    def swap(self, key: str, value: bytes) -> bytes | None:
        """Set a key, and return the value that it had. Once a minute, this also removes what has expired."""
        with self._writing() as database:
            replaced, now = _value_of(database, key), time.time()
            if now >= self._next_sweep:
                self._next_sweep = now + _SWEEP_SECONDS
                database.execute("DELETE FROM warmprompt_1 WHERE expires <= ?", (now,))
            database.execute(_SET, (_as_bytes(key), now + self._expire, value))
        return replaced

    def delete(self, key: str) -> None:
        """Remove a key."""
        with self._writing() as database:
            database.execute("DELETE FROM warmprompt_1 WHERE key = ?", (_as_bytes(key),))

    def close(self) -> None:
        """Close the file. The next use opens it again."""
        with _LOCK:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as database:
            database.execute("BEGIN IMMEDIATE")
            yield database
            database.execute("COMMIT")
            if self._was_locked:
                self._was_locked = False
                self.close()  # so that it is opened again with its usual patience

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with _LOCK:
            try:
                yield self._connection or self._connect()
            except BaseException as error:
                self._was_locked |= getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                self.close()  # this rolls back, and lets a damaged file be replaced
                raise

    def _connect(self) -> sqlite3.Connection:
        _make_private(self._path)
        # While the file stays locked, calls do not queue up behind it.
        timeout = 0 if self._was_locked else _LOCK_SECONDS
        self._connection = sqlite3.connect(self._path, timeout=timeout, isolation_level=None, check_same_thread=False)
        _OPEN.add(self)
        self._connection.executescript(_SCHEMA)
        return self._connection


def _value_of(database: sqlite3.Connection, key: str) -> bytes | None:
    rows = database.execute(_GET, (_as_bytes(key), time.time())).fetchall()
    return rows[0][0] if rows else None


def _as_bytes(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


def _make_private(path: Path) -> None:
    """Create the file for its owner alone. SQLite gives the files beside it the same mode."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):  # opening it again would drop this process's locks on it
        path.touch(_OWNER_ONLY, exist_ok=False)
    if not path.is_file():
        raise OSError(0, "it is not a file")
    if path.stat().st_mode & 0o077:
        path.chmod(_OWNER_ONLY)


def _close_all() -> None:
    """A connection must not cross a fork."""
    _LOCK.acquire()
    for store in list(_OPEN):
        store.close()


_LOCK = threading.RLock()
_OPEN = weakref.WeakSet[SQLiteStore]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_all, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)
