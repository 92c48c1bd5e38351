"""Growing trees on integer histograms, and predicting with them."""
