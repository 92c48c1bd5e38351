"""The page that `anyboost report` writes."""
