name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    name: Every check on Linux, Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/test
      - name: Run the demonstration from a wheel
        run: scripts/check-wheel
      - name: Keep the manual
        if: matrix.python == '3.11'
        uses: actions/upload-artifact@v4
        with:
          name: manual
          path: build/site

  other:
    name: Tests on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Give Windows an OpenGL that napari can draw with
        if: runner.os == 'Windows'
        uses: pyvista/setup-headless-display-action@v3
      - run: python -m pip install --editable ".[qt,dev]"
      - run: python -m pytest --numprocesses 2 --dist loadfile
