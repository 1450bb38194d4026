"""Output directories, and the run records stored in them."""
