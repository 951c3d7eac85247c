"""Process models: a gain, a few lags and a dead time on each path, in continuous time (docs/process-models.md)."""
