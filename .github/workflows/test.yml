name: Test
on:
  push:
    branches: [main]
  pull_request:
  # A fresh run installs the newest pip, uv and conda, so this catches internals that have moved.
  schedule:
    - cron: "17 4 * * 1,4"
permissions:
  contents: read
jobs:
  linux:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.10", "3"]
    # The Windows tests fetch Debian 12's Wine.
    container: python:${{ matrix.python }}-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
  windows:
    runs-on: windows-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.x"
      - run: python dev.py windows
  # The fake driver and the stand-in wheels are for Linux, so these run the tests that need neither.
  portable:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.x"
      - run: >-
          python dev.py test tests/model tests/scan tests/hardware/test_recordings.py tests/fuzz tests/cli/test_suggest.py
          tests/test_layout.py tests/test_portable.py
