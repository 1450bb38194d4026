"""Evaluation protocols, which turn `Interactions` into a `Split` of training rows and queries."""
