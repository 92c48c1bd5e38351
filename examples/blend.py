"""Blend ten forecasters into one, by forward stagewise additive modelling.

python examples/blend.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from anyboost import AnyBoostRegressor

# Each forecaster sees some of the six causes of the temperature, with a bias and noise of its own.
random = np.random.default_rng(0)
causes = 2 * random.normal(size=(2000, 6))
temperature = 15 + causes.sum(axis=1) + random.normal(size=2000)
sees = random.random((6, 10)) < 0.5
noise = random.normal(size=(2000, 10)) * np.linspace(1, 4, 10)
forecasts = 15 + causes @ sees + random.normal(size=10) + noise
past, future = slice(1000), slice(1000, None)

model = AnyBoostRegressor(learner="columns", step="stagewise", n_estimators=100)
model.fit(forecasts[past], temperature[past])
with_constant = np.column_stack([forecasts[past], np.ones(1000)])
least_squares = np.linalg.lstsq(with_constant, temperature[past], rcond=None)[0][:-1]


def error(forecast):
    return np.sqrt(np.mean((forecast - temperature[future]) ** 2))


curve = [error(stage) for stage in model.staged_predict(forecasts[future])]
rivals = {
    "the best forecaster": min(map(error, forecasts[future].T)),
    "their plain mean": error(forecasts[future].mean(axis=1)),
}
print("weights:", model.coef_.round(2), f"and a constant of {model.intercept_:.2f}")
for name, value in {**rivals, "the blend": curve[-1]}.items():
    print(f"{name}: RMSE {value:.2f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.semilogx(range(1, len(curve) + 1), curve, label="the blend")
for (name, value), style in zip(rivals.items(), (":", "--"), strict=True):
    left.axhline(value, color="0.4", linestyle=style, label=name)
left.set(xlabel="round", ylabel="RMSE on new days")
left.legend()
right.bar(list("ABCDEFGHIJ"), model.coef_, label="the blend")
right.plot(least_squares, "k_", markersize=16, label="least squares")
right.set(xlabel="forecaster", ylabel="weight")
right.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "blend.png", dpi=90)
