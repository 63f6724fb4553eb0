"""The stages of `mine`. `job.py` runs them in order."""
