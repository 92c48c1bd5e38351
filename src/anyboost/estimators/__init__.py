"""The scikit-learn estimators. Import them from `anyboost`."""
