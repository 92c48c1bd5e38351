PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= build/lowest
NEWEST ?= build/newest
NEWEST_PYTHON ?= >=3.15
WHEEL_VENV := build/wheel
PYTEST := -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test wheel test-wheel signatures test-lowest test-newest
.PHONY: test-windows test-arm test-old-cpu lint docs

# Train on the example table, then score the model. `train` also prints the score on held-out rows.
demo: $(VENV)/.installed
	$(BIN)/anyboost train examples/flights.csv --target arr_delay --output flights.abm
	$(BIN)/anyboost evaluate flights.abm examples/flights.csv

# The tests fail if any of them needs a signature that a wheel would lack.
test: $(VENV)/.installed-for-tests
	$(BIN)/anyboost warmup
	$(BIN)/python $(PYTEST) --check-signatures

# A wheel to share, with code for every CPU. `pip install .` compiles only for this one.
wheel: | $(BIN)/pip
	rm -f dist/*.whl
	ANYBOOST_WHEEL_TRIPLE=$(or $(ANYBOOST_WHEEL_TRIPLE),host) \
		$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

# The tests on a new wheel.
test-wheel: wheel | $(BIN)/uv
	$(PYTHON) -m venv --clear $(WHEEL_VENV)
	$(BIN)/uv pip install --quiet --python $(WHEEL_VENV) --compile-bytecode "$$(echo dist/*.whl)[test]"
	$(WHEEL_VENV)/bin/python $(PYTEST)

# Rewrite the list of what a wheel compiles, after adding a kernel or changing one's arguments.
signatures: $(VENV)/.installed-for-tests
	$(BIN)/python $(PYTEST) --update-signatures=replace

# The tests on the lowest versions that pyproject.toml declares, in an environment of their own.
# Those versions have wheels for the oldest supported Python. Run this after changing a floor.
test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python 3.11 $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[test]'
	$(LOWEST)/bin/python -m pytest --quiet

# The tests on the newest Python, and the newest of every dependency and peer, even a Numba beyond
# the cap. uv finds or downloads that Python; NEWEST_PYTHON may be another version, or a path.
test-newest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python '$(NEWEST_PYTHON)' $(NEWEST)
	echo numba > $(NEWEST)/uncapped.txt
	$(BIN)/uv pip install --quiet --python $(NEWEST) --compile-bytecode \
		--override $(NEWEST)/uncapped.txt --editable '.[test]'
	$(NEWEST)/bin/anyboost warmup
	$(NEWEST)/bin/python $(PYTEST)

# A share of the tests on an emulated platform. docs/architecture.md says what each one needs.
test-windows test-arm test-old-cpu:
	scripts/platforms.sh $(@:test-%=%)

lint: $(VENV)/.installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in build/site. A broken link is an error.
docs: $(VENV)/.installed-for-tests
	$(BIN)/mkdocs build

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install --quiet uv

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[compile]'
	touch $@

$(VENV)/.installed-for-tests: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(VENV) --compile-bytecode --editable '.[test]'
	touch $@
