"""Keeps compiled programs in a folder, for later processes."""

import os
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

_CHECKSUM_BYTES = sha256().digest_size


class DiskCache:
    """A file holds a checksum and a binary. Whatever goes wrong with the disk costs a build and nothing more."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit

    def get(self, key: str) -> bytes | None:
        path = self._folder / f"{key}.bin"
        try:
            self._require_private()
            content = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            path.touch()
        binary = content[_CHECKSUM_BYTES:]
        return binary if content[:_CHECKSUM_BYTES] == _checksum(key, binary) else None

    def put(self, key: str, binary: bytes) -> None:
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._require_private()
            descriptor, draft = tempfile.mkstemp(".bin", dir=self._folder)  # an abandoned draft is trimmed in time
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, binary) + binary)
            os.replace(draft, self._folder / f"{key}.bin")
            self._trim()

    def _require_private(self) -> None:
        """A binary is code that this process will run, so nobody else may be able to put one here."""
        status = self._folder.stat()
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            raise PermissionError(self._folder)

    def _trim(self) -> None:
        files = []
        for path in self._folder.glob("*.bin"):
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(files, reverse=True):
            total += size
            if total > self._limit:
                path.unlink(missing_ok=True)


def _checksum(key: str, binary: bytes) -> bytes:
    return sha256(key.encode() + binary).digest()
