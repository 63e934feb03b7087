"""Problems over sign vectors (Corollary 1.7): incremental AMP, the Parisi problem and annealing."""
