"""Planning the next test of a plant."""
