intent: The workspace builds, and its tests pass.
# What steers cargo. Add the tests that no agent may touch, as in "**/tests/**".
protect: [.cargo, .config/nextest.toml, rust-toolchain, rust-toolchain.toml, "**/build.rs"]
sandbox:
TOOLCHAIN
  prepare:
    inputs: ["**/Cargo.toml", Cargo.lock, .cargo, rust-toolchain, rust-toolchain.toml]
    # This sees no source file, and cargo wants one for each target. So it fetches for a copy with one target in each crate.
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
