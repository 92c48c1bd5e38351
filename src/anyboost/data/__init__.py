"""Reading, checking, encoding and binning tables."""
