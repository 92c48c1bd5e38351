"""Growing a tree on histograms. Start at `grower.py`."""
