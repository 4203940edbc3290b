"""Running policies for whole episodes."""
