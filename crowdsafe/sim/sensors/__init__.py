"""Observations, detection, lidar, noise and delay."""
