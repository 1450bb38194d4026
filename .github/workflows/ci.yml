name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - sessions: lint types check
          - sessions: tests -- --no-skips -n 2
          - sessions: "'versions(cuda-image)' -- --no-skips -n 2"
          - sessions: "'versions(pip)' -- --no-skips -n 2"
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: |
            3.12
            3.15
      - uses: astral-sh/setup-uv@v10
      - uses: actions/cache@v5
        with:
          path: ~/.cache/hyperbole
          key: data-${{ hashFiles('suite/hyperbole/data/catalogue.toml') }}
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends texlive-latex-recommended
      - run: uvx nox -s ${{ matrix.sessions }}
