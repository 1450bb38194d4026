"""A fast benchmark and reproducibility suite for recommender models."""

from hyperbole.api import audit, check, check_model, repair_recbole, report, run, split, tune, verify
from hyperbole.core.errors import InputError

__all__ = ["InputError", "audit", "check", "check_model", "repair_recbole", "report", "run", "split", "tune", "verify"]
