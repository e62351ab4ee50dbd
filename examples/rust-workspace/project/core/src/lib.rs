#[derive(serde::Deserialize)]
struct Line {
    cents: u64,
}

pub fn total(json: &str) -> serde_json::Result<u64> {
    Ok(serde_json::from_str::<Vec<Line>>(json)?.iter().map(|line| line.cents).sum())
}
