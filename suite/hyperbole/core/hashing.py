"""Machine-independent hashes of arrays and settings."""

import hashlib
import json

import numpy as np

from hyperbole.core.typing import Array


def compute_fingerprint(*parts: Array | str | None) -> str:
    """Return the first 20 hexadecimal digits of the SHA-256 hash of `parts`."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            digest.update(f"{part.dtype.str}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            value = part.tolist() if isinstance(part, np.ndarray) else part
            digest.update(repr(value).encode())
    return digest.hexdigest()[:20]


def hash_settings(settings: object) -> str:
    """Hash `settings` as JSON. A value that is not serializable, such as a DataFrame, contributes its type name."""
    text = json.dumps(settings, sort_keys=True, default=lambda value: type(value).__name__)
    return compute_fingerprint(text)
