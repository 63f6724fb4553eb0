"""Applying a catalog's detectors to images: `match`, `similar` and the scikit-learn transformer."""
