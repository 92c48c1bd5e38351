"""A loss of your own: stocking a shop, where running out costs more than leftovers do.

python examples/custom_loss.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from anyboost import AnyBoostRegressor
from anyboost.losses import Loss, check_derivatives


class Shortfall(Loss):
    """Squared error, but nine times as large when the stock is below the demand."""

    def value(self, y, score):
        return self.hessian(y, score) * (score - y) ** 2 / 2

    def gradient(self, y, score):
        return self.hessian(y, score) * (score - y)

    def hessian(self, y, score):
        return np.where(score < y, 9.0, 1.0)


random = np.random.default_rng(0)
temperature = random.uniform(0, 35, (6000, 1))
demand = random.gamma(12, (20 + 80 / (1 + np.exp(5 - temperature[:, 0] / 4))) / 12)
check_derivatives(Shortfall(), demand, demand + random.normal(size=len(demand)))

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
right.plot(temperature[:1000], demand[:1000], ".", color="0.75", markersize=3)
grid, excess = np.linspace(0, 35, 300)[:, None], np.linspace(-20, 20, 101)
left.plot(excess, excess**2 / 2, excess, Shortfall().value(0, excess))
costs = {}
for name, loss in {"squared_error": "squared_error", "Shortfall()": Shortfall()}.items():
    model = AnyBoostRegressor(loss=loss, learner="spline").fit(temperature[:4000], demand[:4000])
    stock = model.predict(temperature[4000:])
    costs[name] = Shortfall().value(demand[4000:], stock).mean()
    print(
        f"{name}: cost {costs[name]:.0f}, sold out on {np.mean(stock < demand[4000:]):.0%} of days"
    )
    right.plot(grid, model.predict(grid), label=name)

left.set(xlabel="stock less demand", ylabel="loss")
right.set(xlabel="temperature", ylabel="demand, and the stock to hold")
right.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "custom_loss.png", dpi=90)
