"""Two runs or policies side by side, and gates on the difference."""
