"""The local statistics of an ensemble: their spec, sampling and calibrated bounds."""
