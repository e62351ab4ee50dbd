fn main() {
    // `sqlx::migrate!` embeds this folder, and cargo wouldn't notice a new file in it.
    println!("cargo:rerun-if-changed=migrations");
}
