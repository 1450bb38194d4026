"""The secrets behind blind splits.

A study names a secret by its id, which is a hash of it. The secret itself is a file outside the project, so it is
neither committed nor exported, and a wrong or missing one is detected.
"""

import hashlib
import os
import secrets
from pathlib import Path

from hyperbole.core.errors import InputError


def get_secret_path(secret_id: str) -> Path:
    """Return the file of a secret, in the directory that `HYPERBOLE_SECRETS` names."""
    directory = os.environ.get("HYPERBOLE_SECRETS") or "~/.hyperbole/secrets"
    return Path(directory).expanduser() / secret_id


def _compute_secret_id(secret: bytes) -> str:
    return hashlib.sha256(b"hyperbole secret id/" + secret).hexdigest()[:20]


def create_secret() -> str:
    """Store 256 random bits in a new file that only its owner can read, and return their id."""
    secret = secrets.token_hex(32).encode()
    secret_id = _compute_secret_id(secret)
    path = get_secret_path(secret_id)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600, exist_ok=False)
        path.write_bytes(secret + b"\n")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Set HYPERBOLE_SECRETS to a directory.") from None
    return secret_id


def read_secret(secret_id: str) -> bytes:
    """Return the secret with this id.

    Raises:
        InputError: Its file is missing, or contains a different secret.
    """
    path = get_secret_path(secret_id)
    hint = "Copy that file from the machine that exported the split, or set HYPERBOLE_SECRETS to its directory."
    try:
        secret = path.read_bytes().strip()
    except OSError as error:
        raise InputError(f'split_secret_id = "{secret_id}" requires {path}: {error.strerror}. {hint}') from None
    if _compute_secret_id(secret) != secret_id:
        raise InputError(f'{path} does not hold the secret of split_secret_id = "{secret_id}". {hint}')
    return secret
