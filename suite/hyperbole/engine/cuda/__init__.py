"""CUDA graph capture, and concurrent runs on streams."""
