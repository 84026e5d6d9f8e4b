"""The request log: one JSON line for each recorded call, which `warmprompt audit` reads."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from io import FileIO

from .events import logger
from .plain import Json, as_text

LOG_VERSION = 1


@dataclass(frozen=True)
class RequestLog:
    """Appends calls to a file. It holds whole prompts, but no headers or keys.

    Args:
        path: The file. On POSIX, processes can share it, and a new one can be read only by its owner.
        conversation: A name for the audit to group these calls by.
    """

    path: str | os.PathLike[str]
    conversation: str | None = None

    def __call__(self, record: Json) -> None:
        named = record | {"conversation": self.conversation} if self.conversation else record
        line = json.dumps(named, separators=(",", ":"), default=as_text) + "\n"
        try:
            with open(self.path, "a+b", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                data = line.encode() if _ends_a_line(file) else f"\n{line}".encode()
                if file.write(data) != len(data):
                    raise OSError("only a part of it fitted on the disk")
        except OSError as error:  # the call itself has succeeded, and its reply must not be lost
            logger.warning("A call was not logged: %s", error)


def _ends_a_line(file: FileIO) -> bool:
    """False after a record that was cut short, which must not spoil the next."""
    if not file.seekable() or file.seek(0, os.SEEK_END) == 0:
        return True
    file.seek(-1, os.SEEK_END)
    return file.read(1) == b"\n"
