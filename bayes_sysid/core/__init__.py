"""What a posterior is: structures, priors and observation models, joined in one NumPyro model."""
