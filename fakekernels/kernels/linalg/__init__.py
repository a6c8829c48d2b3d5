"""Matrix products, factorisations and solves."""
