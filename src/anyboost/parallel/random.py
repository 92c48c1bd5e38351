"""Counter-based random numbers: hashes of a seed and a key, the same on any thread or shard."""

import hashlib

import numpy as np

from anyboost.jit.kernel import Task, inline, kernel
from anyboost.utils.arrays import Array


def derive(seed: int, *purpose: object) -> int:
    """Return an independent 32-bit seed."""
    digest = hashlib.blake2b(repr((seed, purpose)).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little")


@inline
def scramble(key: int) -> np.uint32:
    """Return a one-to-one mixing of 32 bits (the constants are those of Wellons's lowbias32)."""
    bits = np.uint32(key)
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@inline
def uniform(key: int, seed: int) -> float:
    """Return a number strictly between 0 and 1."""
    return (np.int32(scramble(key ^ seed)) + (2.0**31 + 0.5)) * 2.0**-32


@kernel
def _scramble_all(task: Task, keys: Array) -> None:
    """Turn `keys`, (rows,), from row numbers into keys."""
    for row in range(len(keys)):
        keys[row] = scramble(keys[row] + 1)


@kernel
def _draw(task: Task, keys: Array, seed: int, out: Array) -> None:
    """Fill `out` with a number for each key."""
    for row in range(len(keys)):
        out[row] = uniform(keys[row], seed)


def keys_of(numbers: Array) -> Array:
    """Return the keys of the rows that have these numbers in the whole data."""
    keys = numbers.astype(np.uint32)
    _scramble_all(keys)()
    return keys


def numbers_of(keys: Array) -> Array:
    """Return the row numbers whose `keys_of` these are."""
    bits = keys ^ (keys >> 16)
    bits *= np.uint32(pow(0x846CA68B, -1, 2**32))
    bits ^= (bits >> 15) ^ (bits >> 30)
    bits *= np.uint32(pow(0x7FEB352D, -1, 2**32))
    return (bits ^ (bits >> 16)) - np.uint32(1)


def uniforms(keys: Array, seed: int) -> Array:
    """Return a `uniform` number for each key."""
    out = np.empty(len(keys))
    _draw(keys, seed, out)()
    return out
