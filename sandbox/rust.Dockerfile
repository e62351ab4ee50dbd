# Rust gates. nextest is here for its JUnit reports, which `junit` and `min_tests` need.
FROM rust:1.95-slim
RUN rustup component add clippy rustfmt \
    && cargo install --locked cargo-nextest \
    && rm -rf "$CARGO_HOME/registry"
ENV CARGO_TERM_COLOR=never
