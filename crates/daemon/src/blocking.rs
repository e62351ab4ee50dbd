//! Runs work that blocks, such as git or file I/O, off the async threads.

use anyhow::Result;

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
