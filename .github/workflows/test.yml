name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # The lab is written for Debian 12.
      image: rust:1.95-bookworm
      # Some tests make namespaces and run containers, and their orphans must be reaped.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          generate-run-shell: false
          post-cleanup: none
      - run: rustup component add clippy rustfmt
      - run: .ci/run
