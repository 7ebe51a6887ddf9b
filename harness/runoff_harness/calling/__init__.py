"""One call: its turn, budget, time limit and retries, outages, and how many run at once."""
