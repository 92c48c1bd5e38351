"""`anyboost.evaluate`: a model's scores as a whole, by segment, by decile and by threshold."""
