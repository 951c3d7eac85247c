"""Running JAX: precision, threads and compiled programs."""
