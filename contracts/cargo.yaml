# Rust: it builds without warnings, and the tests pass.
intent: The workspace passes clippy and its tests.
approval: ["**/Cargo.toml", Cargo.lock, "**/build.rs", .cargo/config.toml, rust-toolchain.toml]
sandbox:
  build: sandbox/rust.Dockerfile
  prepare:
    # cargo wants each crate to have a source file, even to fetch. The view's files replace these.
    run: |
      for crate in $(find . -name Cargo.toml -printf '%h\n'); do mkdir -p $crate/src; touch $crate/src/lib.rs; done
      cargo fetch --locked && find . -name lib.rs -delete
    inputs: ["**/Cargo.toml", Cargo.lock]
  warm: cargo clippy --offline --all-targets && cargo test --offline --no-run
checks:
  - {name: clippy, run: cargo clippy --offline --all-targets -- -D warnings}
  - {name: tests, run: cargo test --offline}
