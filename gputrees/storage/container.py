"""A safetensors file with one JSON document, whose last 32 bytes are the SHA-256 of the rest."""

import hashlib
import json
import os
from typing import Any, BinaryIO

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


def write(
    path: str | os.PathLike[str], document: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    text = json.dumps({"version": VERSION, **document}, allow_nan=False, separators=(",", ":"))
    require(
        len(json.dumps(text)) < _MOST_HEADER_BYTES - 2**16,
        "The model's names, categories and labels pass the file's limit of 100 MB. Pickle it.",
    )
    # safetensors lays out wider types first, so the only array of bytes comes last.
    room = {_CHECKSUM: np.zeros(_CHECKSUM_BYTES, np.uint8)}
    body = memoryview(safetensors.numpy.save(arrays | room, {_KEY: text}))[:-_CHECKSUM_BYTES]
    replace_file(path, [body, hashlib.sha256(body).digest()])


def _read_document(file: BinaryIO) -> dict[str, Any]:
    """From the header alone, so that a foreign file is refused unread."""
    size = int.from_bytes(file.read(8), "little")
    require(size <= _MOST_HEADER_BYTES and file.read(1) == b"{", _FOREIGN)
    require(8 + size <= file.seek(0, os.SEEK_END), "It is truncated. Copy it again.")
    file.seek(8)
    try:
        document = json.loads(json.loads(file.read(size))["__metadata__"][_KEY])
        version = document.pop("version")
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(_FOREIGN) from error
    check_version(version)
    return document


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    # One opening, and no memory map: the bytes that were checked are the bytes that are used.
    with open(path, "rb") as file:
        document = _read_document(file)
        file.seek(0)
        data = file.read()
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
