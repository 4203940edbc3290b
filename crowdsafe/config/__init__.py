"""Validated, layered settings: base models, value types, `extends` and overrides."""
