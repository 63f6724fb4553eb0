"""Which images count as evidence, and the statistics."""
