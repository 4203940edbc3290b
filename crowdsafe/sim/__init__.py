"""Compiled kernels over batches of worlds."""
