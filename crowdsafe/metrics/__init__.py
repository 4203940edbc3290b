"""Metrics of episode results, with their estimators."""
