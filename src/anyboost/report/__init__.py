"""The web page that `anyboost report` writes."""
