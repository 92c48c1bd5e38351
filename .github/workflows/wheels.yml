name: wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build the wheel
        run: python -m pip wheel --no-deps --wheel-dir dist .
        env:
          ANYBOOST_WHEEL_TRIPLE: host
      # One wheel serves every version of Python, so test it on another than the one that built it.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install the wheel
        run: python -m pip install "$(echo dist/*.whl)[test]"
      - name: Install OpenMP, which LightGBM and XGBoost need
        if: runner.os == 'macOS'
        run: brew install libomp
      - name: Test
        run: python -m pytest --quiet --numprocesses auto --dist loadfile
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl
