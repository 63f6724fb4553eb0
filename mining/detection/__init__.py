"""Applying detectors to images. `mine` and `match` both go through `finding.py`."""
