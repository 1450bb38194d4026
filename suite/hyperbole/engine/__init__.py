"""Train a model on a split and compute its metrics, on a CPU or a GPU."""
