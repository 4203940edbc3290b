"""Readers for floor plans, pedestrian datasets and CrowdNav configs."""
