"""Random programs, patched and on stock. `scripts/random-programs` runs many."""
