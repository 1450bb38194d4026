"""Baselines, and the comparison of new results with them."""
