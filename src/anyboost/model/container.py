"""The model file's envelope: a JSON document and numeric arrays, compressed and checksummed."""

import hashlib
import json
import math
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from anyboost.data import limits
from anyboost.utils.arrays import Array
from anyboost.utils.atomic import replacing
from anyboost.utils.checks import DAMAGE

MAGIC = b"ANYBOOST"
VERSION = 5
_HEAD = struct.Struct("<8sIQQ")  # magic, version, bytes of JSON, bytes of JSON and arrays
_DIGEST_BYTES = 32
_DTYPES = ("<f8", "<f4", "<i8", "<i4", "<i2", "<u4", "<u2", "|u1", "|i1", "|b1")

FilePath = str | os.PathLike[str]


def write(path: FilePath, document: dict[str, Any], arrays: dict[str, Array]) -> None:
    listed = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    text = json.dumps({**document, "arrays": listed}, allow_nan=False).encode()
    body = b"".join([text, *(array.tobytes() for array in arrays.values())])
    if len(body) > limits.MODEL_BYTES:
        raise ValueError(f"the model is over {limits.MODEL_BYTES >> 30} GB: use fewer leaves")
    content = _HEAD.pack(MAGIC, VERSION, len(text), len(body)) + zlib.compress(body, 1)
    with replacing(path) as draft:
        draft.write_bytes(content + hashlib.sha256(content).digest())


def read(path: FilePath) -> tuple[dict[str, Any], dict[str, Array]]:
    name = os.fspath(path)
    with open(path, "rb") as file:
        head = file.read(_HEAD.size)
        if not head.startswith(MAGIC):
            what = "not an anyboost model, or is damaged" if head else "empty, not a model"
            raise ValueError(f"{name} is {what}: give a file written by save() or anyboost train")
        content = head + file.read()
    if len(head) == _HEAD.size:
        check_version(int.from_bytes(head[8:12], "little"), name)
    with reporting_damage(path):
        if hashlib.sha256(content[:-_DIGEST_BYTES]).digest() != content[-_DIGEST_BYTES:]:
            raise ValueError("its checksum does not match, so it was cut short or altered")
        return _parse(content[:-_DIGEST_BYTES])


@contextmanager
def reading(path: FilePath) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
    """Yield a file's contents. Whatever the block finds wrong with them is reported as damage."""
    contents = read(path)
    with reporting_damage(path):
        yield contents


@contextmanager
def reporting_damage(path: FilePath) -> Iterator[None]:
    """Report whatever the block finds wrong as damage to this file."""
    try:
        yield
    except (*DAMAGE, struct.error, zlib.error) as error:
        name = os.fspath(path)
        raise ValueError(f"{name} is damaged ({error}): restore it or train again") from error


def check_version(version: int, name: str) -> None:
    if version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, newer than the {VERSION} that this anyboost "
            "reads: upgrade anyboost (or the file is damaged)"
        )


def _parse(content: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    _, version, text_size, size = _HEAD.unpack_from(content)
    if version < 1 or not 0 < text_size <= size <= limits.MODEL_BYTES:
        raise ValueError("its header is impossible")
    body = zlib.decompressobj().decompress(content[_HEAD.size :], size + 1)
    if len(body) != size:
        raise ValueError("its size is not as stated")
    document, arrays, place = json.loads(body[:text_size]), {}, text_size
    for name, dtype, shape in document.pop("arrays"):
        if dtype not in _DTYPES or not all(0 <= length <= size for length in shape):
            raise ValueError(f"its array {name!r} has a bad type or shape")
        arrays[name] = np.frombuffer(body, dtype, math.prod(shape), place).reshape(shape).copy()
        place += arrays[name].nbytes
    if place != size:
        raise ValueError("its arrays do not fill it")
    return document | {"version": version}, arrays
