"""Independent, named random streams derived from one seed.

A row's draw is a hash of the seed, the stream's name and the row's user-item pair. It therefore does not depend on
the other rows, the machine or the version of numpy.
"""

import hashlib
import hmac
from typing import Self

import numpy as np

from hyperbole.core.typing import Array


class SecretSeed(int):
    """A public seed with a secret key. Without the key, its draws can be neither replayed nor inverted."""

    secret: bytes

    @classmethod
    def from_secret(cls, seed: int, secret: bytes) -> Self:
        """Return an integer equal to `seed` whose draws are keyed with `secret`."""
        secret_seed = cls(seed)
        secret_seed.secret = secret
        return secret_seed


def _compute_keyed_bits(keys: Array, seed: SecretSeed, stream: str) -> Array:
    """Return 63 bits of each key's keyed BLAKE2b hash, which is a pseudorandom function."""
    stream_key = hmac.digest(seed.secret, f"{int(seed)}/{stream}".encode(), "sha256")
    keyed_hash = hashlib.blake2b(key=stream_key, digest_size=8)
    digests = bytearray()
    for key in keys.astype(np.uint64).ravel().tolist():
        key_hash = keyed_hash.copy()
        key_hash.update(key.to_bytes(8, "little"))
        digests += key_hash.digest()
    random_bits = np.frombuffer(digests, dtype="<u8") >> np.uint64(1)
    return random_bits.astype(np.int64).reshape(keys.shape)


def derive_stream_seed(seed: int, stream: str) -> int:
    """Return the 63-bit seed of the stream named `stream`."""
    digest = hashlib.sha256(f"{seed}/{stream}".encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def draw_random_bits(keys: Array, seed: int, stream: str) -> Array:
    """Return 63 random bits for each of `keys`: the output of the SplitMix64 generator at that index.

    SplitMix64 is invertible, so a `SecretSeed` uses a keyed cryptographic hash instead.
    """
    if isinstance(seed, SecretSeed):
        return _compute_keyed_bits(keys, seed, stream)
    state = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(derive_stream_seed(seed, stream))
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(multiplier)
    state ^= state >> np.uint64(31)
    return (state >> np.uint64(1)).view(np.int64)
