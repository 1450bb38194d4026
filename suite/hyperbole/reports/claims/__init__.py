"""A paper's claims, and their verdicts."""
