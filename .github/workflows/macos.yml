# The end-to-end tests on Apple's own systems. This workflow has never run: only actionlint has checked it.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-14, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build
        run: scripts/install-packages.sh test && make -j3
      - name: Allow debugging without a dialog
        run: sudo DevToolsSecurity -enable
      - name: Check what the system permits
        run: build/rspd doctor
      # A Mac has no gdb, so its tests are skipped and listed; where CI is set, a skip would fail the run.
      - name: Test
        if: ${{ !cancelled() }}
        run: CI='' make test TESTS="tests/unit tests/e2e"
