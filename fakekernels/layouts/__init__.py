"""Stride arithmetic on ints and SymInts. It knows no operator."""
