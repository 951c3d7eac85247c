"""Structures that hold the user's code: grey boxes, and any prior with a predictor."""
