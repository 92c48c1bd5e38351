"""Histogram-based decision trees: growing them on quantised gradients, and predicting with them.

Start at `grow/grower.py`. For each tree, the loop in `grow/loop.py` runs `quantize`, and then, for
each split, `partition`, `histogram` and `split`. The result is a `forest.Forest`.
"""
