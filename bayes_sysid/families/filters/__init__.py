"""What all linear predictors with a state share."""
