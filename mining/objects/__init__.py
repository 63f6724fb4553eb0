"""Whole objects from image labels alone: one scored box for each. docs/objects.md describes the method."""
