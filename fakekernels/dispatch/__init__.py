"""Takes a fake call to its rule, or back to torch. It edits nothing of torch's."""
