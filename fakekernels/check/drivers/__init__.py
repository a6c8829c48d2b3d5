"""What each command does. A driver finds calls, and hands each to `verdict_on`."""
