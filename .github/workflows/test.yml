name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    name: make ${{ matrix.target }} on Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - {target: test, python: "3.11"} # The oldest that the package supports.
          - {target: test, python: "3.13"} # The image's.
          - {target: e2e, python: "3.11"}
    # The tests install Debian's packages, and make user and network namespaces.
    container:
      image: python:${{ matrix.python }}-bookworm
      options: --privileged --init --shm-size=1g
      # buildah's overlays cannot lie on the container's own overlay.
      volumes: [/var/lib/containers]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The upgrade tests install the last release from the history.
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make ${{ matrix.target }}
