"""Checks that involve several scenario keys."""
