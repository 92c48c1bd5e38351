"""The largest inputs that are accepted. Integer widths in the kernels rely on these."""

ROWS = 2**31 - 2
COLUMNS = 10_000_000
CLASSES = 2_000
LEVELS = 65_000  # in one column; the rarest beyond this are pooled
BINS = 65_000
LEAVES = 65_536
SYMMETRIC_DEPTH = 12
ROUNDS = 10_000_000
THREADS = 1_024
TARGET = 1e100  # squares of sums must stay finite
MODEL_BYTES = 2**33
