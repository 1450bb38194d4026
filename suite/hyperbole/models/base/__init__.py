"""The base classes of hyperbole's models."""
