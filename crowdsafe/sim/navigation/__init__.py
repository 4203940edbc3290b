"""The world map, its construction from a floor plan, and the path fields that lead through it."""
