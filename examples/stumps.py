"""Stumps on one column, round by round, under squared and absolute error.

python examples/stumps.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from anyboost import AnyBoostRegressor

ROUNDS = (1, 2, 3, 40)
PSEUDO_RESIDUALS = {"squared_error": lambda residual: residual, "absolute_error": np.sign}

random = np.random.default_rng(0)
x = np.sort(random.uniform(0, 6, 120))
truth = np.sin(x)
y = truth + 0.2 * random.normal(size=len(x))
y[[25, 84, 87]] += 4  # outliers

figure = plt.figure(figsize=(11, 8), layout="constrained")
errors = {}
for panel, (loss, pseudo_residual) in zip(
    figure.subfigures(2), PSEUDO_RESIDUALS.items(), strict=True
):
    model = AnyBoostRegressor(
        loss=loss,
        n_estimators=ROUNDS[-1],
        learning_rate=0.7,
        growth="leafwise",
        max_leaves=2,
        min_samples_leaf=3,
    ).fit(x[:, None], y)
    start = y.mean() if loss == "squared_error" else np.median(y)
    stages = [np.full(len(x), start), *model.staged_predict(x[:, None])]
    errors[loss] = np.sqrt(np.mean((stages[-1] - truth) ** 2))
    print(f"{loss}: {errors[loss]:.3f} from the true curve (RMSE)")

    panel.suptitle(loss, fontweight="bold")
    axes = panel.subplots(2, len(ROUNDS), sharex=True, sharey="row")
    for (above, below), number in zip(axes.T, ROUNDS, strict=True):
        before, after = stages[number - 1], stages[number]
        above.set_title(f"round {number}")
        above.plot(x, pseudo_residual(y - before), ".", color="0.6", markersize=4)
        above.step(x, after - before, where="mid", color="tab:orange")
        below.plot(x, y, ".", color="0.6", markersize=4)
        below.step(x, after, where="mid", color="tab:blue")
    axes[0, 0].set_ylabel("pseudo-residuals,\nand the new stump")
    axes[1, 0].set_ylabel("data, and the\nmodel so far")

figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "stumps.png", dpi=90)
