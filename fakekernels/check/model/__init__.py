"""The plain values that the checker passes around: calls, outcomes, verdicts and findings."""
