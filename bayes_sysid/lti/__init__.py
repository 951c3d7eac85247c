"""Linear systems: responses, norms, models and generators."""
