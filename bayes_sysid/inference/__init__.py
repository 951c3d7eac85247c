"""From a structure and records to a posterior: search, NUTS, point estimates, evidence."""
