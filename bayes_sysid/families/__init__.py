"""One folder for each family of structures. `filters` is what those with a state share."""
