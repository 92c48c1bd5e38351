"""Adapt a ranker from a market with many judged queries to one with few.

python examples/adapt_ranker.py
"""

import copy

import numpy as np

from anyboost import AnyBoostRanker

random = np.random.default_rng(0)


def market(queries, taste):
    """Markets agree on what makes a good result, but for their taste in the last column."""
    X = random.normal(size=(20 * queries, 8))
    merit = np.abs(X[:, :4]).sum(axis=1) + X[:, 4] * X[:, 5] / 2 + taste * X[:, 7]
    grades = np.digitize(merit + 0.3 * random.normal(size=len(X)), [3.5, 4.5, 5.5])
    return X, grades, np.arange(len(X)) // 20


X_old, y_old, qid_old = market(600, taste=0)
X, y, qid = market(25, taste=1)
X_test, y_test, qid_test = market(300, taste=1)

settings = {"growth": "leafwise", "max_leaves": 8, "learning_rate": 0.1}
old = AnyBoostRanker(n_estimators=200, **settings).fit(X_old, y_old, qid=qid_old)
fresh = AnyBoostRanker(n_estimators=200, **settings).fit(X, y, qid=qid)

# Either add 30 rounds to a copy of the old model...
continued = copy.deepcopy(old).set_params(warm_start=True, n_estimators=230).fit(X, y, qid=qid)
# ...or learn a correction to its scores, which may come from any model at all.
correction = AnyBoostRanker(n_estimators=30, **settings).fit(X, y, qid=qid, offset=old.predict(X))

results = {
    "the old model": old.score(X_test, y_test, qid=qid_test),
    "the new data alone": fresh.score(X_test, y_test, qid=qid_test),
    "a warm start": continued.score(X_test, y_test, qid=qid_test),
    "an offset": correction.score(X_test, y_test, qid=qid_test, offset=old.predict(X_test)),
}
for name, ndcg in results.items():
    print(f"NDCG@10 with {name}: {ndcg:.3f}")
