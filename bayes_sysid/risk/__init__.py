"""Evaluators of the empirical loss, and the choice among them."""
