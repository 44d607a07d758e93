"""Writes and reads a safetensors file with one JSON document.

Its last 32 bytes are the SHA-256 of the rest.
"""

import hashlib
import io
import json
import os
import shutil
from contextlib import nullcontext
from typing import Any, BinaryIO, TypeGuard

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from gputrees.storage.atomic import replace_file
from gputrees.storage.checks import VERSION, check_version, require

_KEY = "gputrees"
_CHECKSUM, _CHECKSUM_BYTES = "sha256", 32
_MOST_HEADER_BYTES = 100_000_000  # safetensors' own limit
_FOREIGN = (
    "It is not a gputrees model file, or its header is damaged. "
    "A pickle opens with pickle or joblib."
)


PathOrFile = str | os.PathLike[str] | BinaryIO


def _is_path(place: PathOrFile) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(place, str | os.PathLike)


def _binary_file(place: Any) -> BinaryIO:
    if isinstance(place, io.TextIOBase) or not (hasattr(place, "read") or hasattr(place, "write")):
        raise TypeError(
            f"Give a path, or a binary file object such as io.BytesIO, not {type(place).__name__}."
        )
    return place


def name_of(place: PathOrFile) -> str:
    """Name a path or a file object in a message."""
    name = os.fspath(place) if _is_path(place) else getattr(_binary_file(place), "name", None)
    return repr(name) if isinstance(name, str) else f"this {type(place).__name__}"


def write(place: PathOrFile, document: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Replace the file at a path, or write to a file object from where it stands."""
    text = json.dumps({"version": VERSION, **document}, allow_nan=False, separators=(",", ":"))
    require(
        len(json.dumps(text)) < _MOST_HEADER_BYTES - 2**16,
        "The model's names, categories and labels pass the file's limit of 100 MB. Pickle it.",
    )
    # safetensors lays out wider types first, so the only array of bytes comes last.
    room = {_CHECKSUM: np.zeros(_CHECKSUM_BYTES, np.uint8)}
    body = memoryview(safetensors.numpy.save(arrays | room, {_KEY: text}))[:-_CHECKSUM_BYTES]
    pieces = [body, memoryview(hashlib.sha256(body).digest())]
    if _is_path(place):
        replace_file(place, pieces)
        return
    file = _binary_file(place)
    for piece in pieces:
        # An unbuffered stream may take only a part. One that gives no count has taken it all.
        while piece and (count := file.write(piece)) is not None:
            piece = piece[count:]


def _copy(file: BinaryIO, copy: io.BytesIO, size: int) -> bytes:
    """Read up to `size` bytes, and keep them in `copy`. A stream may give a few at a time."""
    start = copy.tell()
    while (left := start + size - copy.tell()) and (piece := file.read(left)):
        copy.write(piece)
    return copy.getvalue()[start:]


def _read_document(file: BinaryIO, copy: io.BytesIO) -> dict[str, Any]:
    """Read the header alone, so that the rest of a foreign file stays unread."""
    start = _copy(file, copy, 9)
    require(start != b"", "It is empty: truncated, or already read to its end.")
    size = int.from_bytes(start[:8], "little")
    require(0 < size <= _MOST_HEADER_BYTES and start[8:] == b"{", _FOREIGN)
    header = b"{" + _copy(file, copy, size - 1)
    require(len(header) == size, "It is truncated. Copy it again.")
    try:
        document = json.loads(json.loads(header)["__metadata__"][_KEY])
        version = document.pop("version")
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(_FOREIGN) from error
    check_version(version)
    return document


def read(place: PathOrFile) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read the file at a path, or a file object from where it stands to its end, never seeking."""
    # One opening, and no memory map: the bytes that were checked are the bytes that are used.
    with open(place, "rb") if _is_path(place) else nullcontext(_binary_file(place)) as file:
        copy = io.BytesIO()
        document = _read_document(file, copy)
        shutil.copyfileobj(file, copy)
    data = copy.getvalue()
    require(
        hashlib.sha256(memoryview(data)[:-_CHECKSUM_BYTES]).digest() == data[-_CHECKSUM_BYTES:],
        "Its checksum does not match, so it was truncated or altered. Copy or save it again.",
    )
    try:
        arrays = safetensors.numpy.load(data)
        del arrays[_CHECKSUM]
    except (SafetensorError, KeyError) as error:
        raise ValueError(f"Its arrays cannot be read ({error}).") from error
    return document, arrays
