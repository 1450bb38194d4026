"""Metric names of the form ``kind@k``."""

import re
from dataclasses import dataclass
from typing import Self

from hyperbole.core.errors import InputError, make_unknown_name_error

METRIC_KINDS = ("precision", "recall", "ndcg", "hit", "mrr", "map")


@dataclass(frozen=True)
class Metric:
    """A ranking metric, one of `METRIC_KINDS`, at the cut-off `k`."""

    kind: str
    k: int

    def __str__(self) -> str:
        return f"{self.kind}@{self.k}"

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse a name such as ``NDCG@10``, ignoring case and the white space around each part.

        Raises:
            InputError: The kind is unknown, or the cut-off is not a positive integer.
        """
        kind, _, cutoff = (part.strip() for part in text.lower().partition("@"))
        if kind not in METRIC_KINDS:
            valid_names = [f"{valid_kind}@{cutoff or 10}" for valid_kind in METRIC_KINDS]
            raise make_unknown_name_error("metric", text, valid_names)
        if not re.fullmatch(r"[1-9][0-9]{0,8}", cutoff):
            raise InputError(f"the metric {text!r} needs a cut-off of 1 or more, as in {kind}@10.")
        return cls(kind, int(cutoff))
