"""The study file, and the part of it that a command selects. No module imports torch."""
