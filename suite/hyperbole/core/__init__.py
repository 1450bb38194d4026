"""Utilities with no domain logic. No module imports torch."""
