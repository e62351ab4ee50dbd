"""The speed benchmarks. `scripts/bench` runs them."""
