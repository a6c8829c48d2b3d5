name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    name: ${{ matrix.steps }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        steps: [lint workflow install, tests, sweeps sample, oldest, newest, dry-cuda]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The package is installed from the checkout's git URL.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        if: contains(matrix.steps, 'workflow')
      - run: .ci/run ${{ matrix.steps }}
