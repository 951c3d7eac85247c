"""What is modelled: each structure is a prior and a map to a predictor."""
