"""Benchmarks of speed, memory and accuracy against unmodified RecBole. Run them with `nox -s bench`."""
