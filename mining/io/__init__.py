"""Storage, safe outputs, digests, and names as users type them."""
