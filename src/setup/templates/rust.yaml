intent: The workspace builds, and its tests pass.
# A change to these files, which control cargo and its dependencies, waits for a person.
approval: ["**/Cargo.toml", Cargo.lock, "**/build.rs", .cargo, .config/nextest.toml, rust-toolchain, rust-toolchain.toml]
sandbox:
TOOLCHAIN
  prepare:
    inputs: ["**/Cargo.toml", Cargo.lock, .cargo, rust-toolchain, rust-toolchain.toml]
    # This step sees no source files, but cargo needs one for each target.
    # So it fetches in a copy of the manifests, where each crate has one empty library.
    run: |
      set -e
      cp -R . /tmp/manifests && cd /tmp/manifests
      find . -name Cargo.toml | while read -r manifest; do
        awk '/^ *\[/ { skip = /\[\[(bin|test|bench|example)]]/ } !skip && !/^default-run/' "$manifest" > /tmp/manifest
        mv /tmp/manifest "$manifest"
        mkdir -p "${manifest%/*}/src" && touch "${manifest%/*}/src/lib.rs"
      done
      cargo fetch && cp Cargo.lock "$OLDPWD"
PASSED
  warm: cargo test --offline --workspace --no-run
checks:
  - {name: tests, run: cargo test --offline --workspace}
