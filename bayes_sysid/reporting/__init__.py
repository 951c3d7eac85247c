"""What a fit found, in words, as values and as a page."""
