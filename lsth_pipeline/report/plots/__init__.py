"""Matplotlib figures. Each function imports Matplotlib only when it is called."""
