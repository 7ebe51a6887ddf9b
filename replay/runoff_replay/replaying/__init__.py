"""What each policy would have done, and why tasks are lost."""
