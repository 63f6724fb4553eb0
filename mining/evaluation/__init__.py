"""The papers' metrics, beside baselines."""
