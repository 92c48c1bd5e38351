"""The named methods, each as its paper gives it: a loss, a learner and a step for the one loop.

They have no estimators for a cluster, so their parts see all the rows.
"""
