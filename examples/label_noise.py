"""AdaBoost chases wrong labels, and DOOM II gives up on them.

python examples/label_noise.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from anyboost import AdaBoostClassifier, DoomIIClassifier

# The class is the majority of three signs. Five more columns say nothing.
random = np.random.default_rng(0)
X, X_test = random.normal(size=(300, 8)), random.normal(size=(5000, 8))
y, y_test = ((rows[:, :3] > 0).sum(axis=1) >= 2 for rows in (X, X_test))
flipped = random.permutation(len(y)) < 0.15 * len(y)
y = y ^ flipped

models = {
    "AdaBoost": AdaBoostClassifier(n_estimators=1000),
    "DOOM II": DoomIIClassifier(n_estimators=1000, steepness=4),
}
errors, learnt = {}, {}
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
for name, model in models.items():
    model.fit(X, y)
    curve = [100 * np.mean(labels != y_test) for labels in model.staged_predict(X_test)]
    errors[name], learnt[name] = curve[-1], np.mean(model.margins(X, y)[flipped] > 0)
    print(f"{name}: {errors[name]:.1f}% wrong; it learnt {learnt[name]:.0%} of the wrong labels")
    left.semilogx(range(1, len(curve) + 1), curve, label=name)
    margins, shares = model.margin_distribution(X, y)
    right.step([-1, *margins, 1], [0, *(100 * shares), 100], where="post", label=name)

left.set(xlabel="round", ylabel="% wrong on clean test rows", ylim=(0, None))
left.legend(loc=(0.68, 0.1))
right.axhline(100 * flipped.mean(), color="0.4", linestyle=":", label="flipped labels")
right.axvline(0, color="0.8", zorder=0)
right.set(xlabel="margin", ylabel="% of training rows at or below it", xlim=(-1, 1))
right.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "label_noise.png", dpi=90)
