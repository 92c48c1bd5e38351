"""The plain trainer: it does what its settings say, and decides nothing but the best round."""
