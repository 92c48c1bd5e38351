"""Trees with a linear model in each leaf (piecewise linear trees, or model trees).

`term.py` predicts and saves them, and `learner.py` fits them.
"""
