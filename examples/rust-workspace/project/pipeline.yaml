name: receipts
sandbox:
  # `setup` writes in the path of your toolchain. With Docker, `image: rust:1.95` does as well.
  mount: TOOLCHAIN
  env: {PATH: "TOOLCHAIN/bin:/usr/bin:/bin", CARGO_INCREMENTAL: 0, CARGO_PROFILE_DEV_DEBUG: 0}
  prepare:
    # cargo wants each crate to have a source file, even to fetch. The view's files replace these.
    run: mkdir core/src cli/src && touch core/src/lib.rs cli/src/main.rs && cargo fetch --locked
    inputs: ["**/Cargo.toml", Cargo.lock]
  warm: cargo build --offline

agents:
  scripted: {run: sh scripted-agent.sh}
defaults: {agent: scripted}

nodes:
  label:
    task: Change the label to "total 2".
    owns: cli/src
    contract:
      checks: {name: run, run: 'cargo run --offline --quiet | grep "^total 2"'}
  hex:
    task: Add `total_in_hex`, with the hex crate.
    owns: [core, Cargo.lock]
    contract:
      checks: {name: test, run: cargo test --offline --lib | grep " 1 passed"}
