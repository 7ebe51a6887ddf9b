"""What a run did before, what is left of it, and whether its eval is still the same."""
