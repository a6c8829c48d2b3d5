"""What rules are written with. It knows no operator."""
