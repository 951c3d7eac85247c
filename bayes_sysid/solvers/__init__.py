"""Ways to evaluate the model's density."""
