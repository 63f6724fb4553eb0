"""Mine image collections for the visual patterns that set a category apart."""
