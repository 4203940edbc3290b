"""The scenario schema, its file formats and its validation."""
