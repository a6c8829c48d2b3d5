"""Where the checker's calls come from: samples, their variants, and invalid probes."""
