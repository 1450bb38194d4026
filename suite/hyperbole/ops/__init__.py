"""Tensor operations that do not depend on a model."""
