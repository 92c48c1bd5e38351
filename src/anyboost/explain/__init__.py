"""What a fitted model does: SHAP values, partial dependence, and its trees in words."""
