"""Trajectories and scenarios as video frames and figures."""
