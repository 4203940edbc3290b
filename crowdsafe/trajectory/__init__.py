"""The recorded states of one episode."""
