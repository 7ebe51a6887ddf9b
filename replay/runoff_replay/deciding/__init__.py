"""Choosing the cheapest policy that is shown to be about as good as the baseline."""
