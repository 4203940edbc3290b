"""Policies that modify the input or output of another policy."""
