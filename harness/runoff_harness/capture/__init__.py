"""`runoff record`: the requests of a program that knows nothing of Runoff."""
