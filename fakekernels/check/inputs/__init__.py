"""What a valid call is varied into: other layouts, other sizes and invalid probes."""
