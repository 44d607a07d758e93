"""Replaces a file atomically, so that a reader finds the old one or the new one, whole."""

import errno
import os
import secrets
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def replace_file(path: str | os.PathLike[str], pieces: Iterable[bytes | memoryview]) -> None:
    """Write `pieces` to `path`. As `open` would, this follows links and keeps permissions."""
    target = Path(os.path.realpath(path))
    old = _replaceable(target)
    mode = stat.S_IMODE(old.st_mode) if old else 0o666
    # The name is cut so that the longest legal one leaves room for the rest.
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old and os.name == "posix":
                with suppress(OSError):  # Not every user or file system can.
                    os.fchmod(file.fileno(), mode)
                    os.fchown(file.fileno(), -1, old.st_gid)
                    os.fchown(file.fileno(), old.st_uid, -1)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError) and error.errno:
            error.filename = os.fspath(path)
        raise
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _replaceable(target: Path) -> os.stat_result | None:
    """Get the status of the file that is there, if any. A rename alone would replace anything."""
    try:
        status = target.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(f"{target} is not a regular file. Give the name of a file to write.")
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    return status
