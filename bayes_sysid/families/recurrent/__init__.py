"""What nonlinear predictors that go row by row share: their table, their runs and their fitted models."""
