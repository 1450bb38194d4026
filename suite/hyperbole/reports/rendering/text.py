"""Sanitising of user-supplied text for table cells and file names."""

import hashlib
import re

_MAX_SLUG_BYTES = 180
"""A file name has at most 255 bytes. The rest is for callers' suffixes and `write_atomically`'s temporary name."""


def collapse_to_line(text: str) -> str:
    """Replace each non-printable character with a space, so that `text` has no line break or terminal escape."""
    return "".join(character if character.isprintable() else " " for character in text)


def make_slug(*parts: str) -> str:
    """Join `parts` into a safe file name of at most `_MAX_SLUG_BYTES`. A longer one becomes a hash and its suffix."""
    slug = re.sub(r"[^\w.]+", "-", "-".join(parts))
    encoded = slug.strip("-.").encode()
    if len(encoded) > _MAX_SLUG_BYTES:
        prefix = f"{hashlib.sha256(encoded).hexdigest()[:12]}-".encode()
        encoded = prefix + encoded[len(prefix) - _MAX_SLUG_BYTES :]
    return encoded.decode(errors="ignore")  # Truncation may split a multi-byte character.
