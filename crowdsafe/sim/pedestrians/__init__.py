"""Pedestrian placement, behavior and motion models."""
