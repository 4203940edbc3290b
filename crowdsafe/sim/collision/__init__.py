"""Continuous collision detection against pedestrians and walls."""
