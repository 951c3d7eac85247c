"""State-space models in innovation and output-error form."""
