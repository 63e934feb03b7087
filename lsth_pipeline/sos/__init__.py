"""Sum-of-squares relaxations, and the solvers that run them."""
