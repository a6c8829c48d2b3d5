"""What the checker has shown of each rule."""
