fn main() {
    let total = receipts::total(r#"[{"cents": 200}, {"cents": 55}]"#).unwrap();
    println!("total 1: {total}");
}
