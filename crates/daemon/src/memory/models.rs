//! Downloads and loads the memory's embedding models. No goal waits for a download. What has
//! failed is tried again when it is next needed, after a pause that doubles each time.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gatework_core::environment::Environment;
use gatework_core::sync::lock;
use gatework_memory::{Model, ModelSource};

use crate::blocking::blocking;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 60);

/// Both maps are keyed by the model's folder.
#[derive(Default)]
pub struct Models {
    loads: tokio::sync::Mutex<HashMap<PathBuf, Load>>,
    downloads: Arc<Mutex<HashMap<PathBuf, Download>>>,
}

enum Load {
    Done(Arc<Model>),
    Failed {
        retry: NextTry,
        files: FolderStamps,
        reason: String,
    },
}

enum Download {
    Running,
    Failed(NextTry),
}

/// The size and change time of each file in a folder.
type FolderStamps = BTreeMap<PathBuf, (u64, i64, i64)>;

#[derive(Clone, Copy)]
struct NextTry {
    pause: Duration,
    due: Instant,
}

impl Models {
    /// Returns None while search must go by words alone. `note` tells the goal why.
    pub async fn find(
        &self,
        environment: Arc<Environment>,
        note: impl Fn(String),
    ) -> Option<Arc<Model>> {
        match ModelSource::of(&environment) {
            ModelSource::None(_) => None,
            ModelSource::Folder(folder) => self.load(folder, note).await,
            ModelSource::Hub(folder) => {
                if self.start_download(folder, environment) {
                    let megabytes = ModelSource::BYTES / 1_000_000;
                    note(format!(
                        "memory is searched by words alone until its model is downloaded ({megabytes} MB)"
                    ));
                }
                None
            }
        }
    }

    /// A folder whose files have changed since it failed is tried again at once.
    async fn load(&self, folder: PathBuf, note: impl Fn(String)) -> Option<Arc<Model>> {
        let mut loads = self.loads.lock().await;
        if let Some(Load::Done(model)) = loads.get(&folder) {
            return Some(model.clone());
        }
        let files = stamps_of(&folder);
        let mut earlier_retry = None;
        let mut earlier_reason = None;
        if let Some(Load::Failed {
            retry,
            files: tried,
            reason,
        }) = loads.get(&folder)
        {
            if *tried == files && !retry.is_due() {
                return None;
            }
            earlier_retry = Some(*retry);
            earlier_reason = Some(reason.clone());
        }
        let model_folder = folder.clone();
        match blocking(move || Model::load(&model_folder)).await {
            Ok(model) => {
                let model = Arc::new(model);
                loads.insert(folder, Load::Done(model.clone()));
                Some(model)
            }
            Err(error) => {
                let reason = format!("{error:#}");
                if earlier_reason.as_ref() != Some(&reason) {
                    note(format!("memory is searched by words alone: {reason}"));
                }
                let retry = NextTry::after(earlier_retry);
                loads.insert(
                    folder,
                    Load::Failed {
                        retry,
                        files,
                        reason,
                    },
                );
                None
            }
        }
    }

    /// Returns false where one is running, or the pause after a failure isn't over.
    fn start_download(&self, folder: PathBuf, environment: Arc<Environment>) -> bool {
        let mut downloads = lock(&self.downloads);
        let earlier_retry = match downloads.get(&folder) {
            None => None,
            Some(Download::Failed(retry)) if retry.is_due() => Some(*retry),
            Some(_) => return false,
        };
        downloads.insert(folder.clone(), Download::Running);
        let downloads = self.downloads.clone();
        // The runtime would wait for a blocking task of its own when the daemon stops.
        std::thread::spawn(
            move || match ModelSource::download(&folder, &environment, &drop) {
                Ok(()) => {
                    lock(&downloads).remove(&folder);
                }
                Err(error) => {
                    let retry = NextTry::after(earlier_retry);
                    lock(&downloads).insert(folder, Download::Failed(retry));
                    let pause = humantime::format_duration(retry.pause);
                    tracing::warn!("{error:#}; a search tries again after {pause}");
                }
            },
        );
        true
    }
}

impl NextTry {
    /// Plans the retry of what has just failed. `earlier` is the retry of the failure before it.
    fn after(earlier: Option<Self>) -> Self {
        let pause = earlier.map_or(FIRST_PAUSE, |earlier| {
            (earlier.pause * 2).min(LONGEST_PAUSE)
        });
        Self {
            pause,
            due: Instant::now() + pause,
        }
    }

    fn is_due(&self) -> bool {
        Instant::now() >= self.due
    }
}

/// It follows symlinks, of which Hugging Face's cache is made.
fn stamps_of(folder: &Path) -> FolderStamps {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries.filter_map(|entry| {
        let file = entry.path().metadata().ok()?;
        Some((entry.path(), (file.len(), file.ctime(), file.ctime_nsec())))
    });
    files.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_half_an_hour() {
        let retries = std::iter::successors(Some(NextTry::after(None)), |last| {
            Some(NextTry::after(Some(*last)))
        });
        let seconds = Vec::from_iter(retries.take(12).map(|retry| retry.pause.as_secs()));
        assert_eq!(
            seconds,
            [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1800, 1800]
        );
    }

    #[test]
    fn no_download_starts_while_one_runs() {
        assert!(!starts_download_after(Download::Running));
    }

    #[test]
    fn no_download_starts_during_the_pause_after_a_failure() {
        let distant = NextTry {
            pause: LONGEST_PAUSE,
            due: Instant::now() + LONGEST_PAUSE,
        };
        assert!(!starts_download_after(Download::Failed(distant)));
    }

    fn starts_download_after(earlier: Download) -> bool {
        // No folder can be made here, so a download that did start would reach no server.
        let folder = PathBuf::from("/dev/null/model");
        let models = Models::default();
        lock(&models.downloads).insert(folder.clone(), earlier);
        models.start_download(folder, Arc::default())
    }
}
