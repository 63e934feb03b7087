"""Tables, JSON, CSV, plots and HTML pages that describe priors and results."""
