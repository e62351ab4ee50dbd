# A scripted agent: no model runs here.
set -eu
case $GATEWORK_NODE-$GATEWORK_ATTEMPT in
label-1) sed -i 's/total 1/total 9/' cli/src/main.rs ;; # Wrong, and of the same size.
label-*) sed -i 's/total [0-9]/total 2/' cli/src/main.rs ;;
hex-*)
    cargo add --quiet --package receipts hex@0.4
    cargo fetch --quiet
    cat >> core/src/lib.rs <<'END'

pub fn total_in_hex(json: &str) -> serde_json::Result<String> {
    Ok(hex::encode(total(json)?.to_be_bytes()))
}

#[test]
fn the_total_is_in_hex() {
    assert_eq!(total_in_hex(r#"[{"cents": 255}]"#).unwrap(), "00000000000000ff");
}
END
    ;;
esac
