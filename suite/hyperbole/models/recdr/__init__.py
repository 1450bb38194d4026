"""ReCDR and its private modules."""

from hyperbole.models.recdr.model import ReCDR

__all__ = ["ReCDR"]
