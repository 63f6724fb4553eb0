"""Boxes, and finding them in response maps."""
