"""Analysis of one failed episode."""
