"""Finding tasks, candidates and verifications in requests that name none."""
