name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"

jobs:
  systems:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default stable
      - run: cargo run --release --example digits
      - run: cargo test --workspace

  builds:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y libclang-dev libopenmpi-dev
      - name: The oldest Rust
        run: rustup toolchain install 1.90 --profile minimal && cargo +1.90 check --workspace --all-targets
      - name: No feature, and each alone
        run: |
          for feature in "" cuda download image mpi ndarray pretrained; do
            cargo check --no-default-features --features "$feature"
          done
      - name: Without the x86 code
        run: FURNACE_NO_X86=1 cargo test --workspace
      - run: scripts/check-install package README.md
