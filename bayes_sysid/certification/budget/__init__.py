"""The change of measure: the reference prior, the KL from it, and the prices of choices."""
