"""Gymnasium environments for crowds and tasks, and an adapter for Stable-Baselines3."""
