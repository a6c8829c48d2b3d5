"""Works out a fake kernel for a custom operator from what its real kernel returns."""
