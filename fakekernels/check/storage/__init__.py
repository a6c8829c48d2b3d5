"""What the checker keeps in files: recordings, baselines, the fault list and evidence."""
