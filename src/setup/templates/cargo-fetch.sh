# cargo needs a source file for each target, and this step sees none.
# So it fetches in a copy of the manifests, where each crate has one empty library.
copy=$(mktemp -d)
cp -R /gatework/view/. "$copy"
find "$copy" -name Cargo.toml | while read -r manifest; do
  awk '/^ *\[/ { skip = /\[\[(bin|test|bench|example)]]/ } !skip && !/^default-run/' "$manifest" > "$manifest.new"
  mv "$manifest.new" "$manifest"
  mkdir -p "${manifest%/*}/src" && touch "${manifest%/*}/src/lib.rs"
done
cd "$copy${PWD#/gatework/view}"
cargo fetch
workspace=$(dirname "$(cargo locate-project --workspace --message-format plain)")
cp "$workspace/Cargo.lock" "/gatework/view${workspace#"$copy"}"
