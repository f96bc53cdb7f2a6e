name: Test

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-go@v6
        with:
          go-version-file: examples/provider-go/go.mod
          cache: false
      - name: Allow the lab its user namespace
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
      - name: Look for known vulnerabilities
        run: PATH="$PATH:$HOME/.cache/tenon/linters/bin" cargo deny --locked check advisories
