"""The edits of torch that make up the patch. Each is a `Hook`, declared beside its code."""
