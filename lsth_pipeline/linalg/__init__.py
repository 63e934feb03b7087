"""Linear algebra on symmetric matrices that are accessed through their products."""
