"""Trees with a linear model in each leaf (piecewise linear trees, or model trees).

`slopes.py` has what such trees add to a forest, `term.py` predicts and saves them, and
`learner.py` fits them.
"""
