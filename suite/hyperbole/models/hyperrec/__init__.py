"""HyperRec and its private modules."""

from hyperbole.models.hyperrec.model import HyperRec

__all__ = ["HyperRec"]
