"""Scorers, the evaluator and the metrics."""
