"""Logs from a real robot or another simulator: reading them, and scoring their episodes."""
