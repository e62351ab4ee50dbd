//! Finds the model in a folder or a cache, or downloads it from the Hugging Face hub.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gatework_core::environment::{Environment, MODEL_VARIABLE, user_folder};
use sha2::{Digest, Sha256};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::{CONFIG_FILE, LEFT_OUT, TOKENIZER_FILE, WEIGHTS_FILE};

const MODEL_NAME: &str = "sentence-transformers/all-MiniLM-L6-v2";
const REVISION: &str = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41";
const FILES: [PinnedFile; 3] = [
    PinnedFile {
        name: CONFIG_FILE,
        bytes: 612,
        sha256: "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41",
    },
    PinnedFile {
        name: TOKENIZER_FILE,
        bytes: 466_247,
        sha256: "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037",
    },
    PinnedFile {
        name: WEIGHTS_FILE,
        bytes: 90_868_376,
        sha256: "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    },
];

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT_SECONDS: u64 = 10;
const MAX_TIMEOUT_SECONDS: u64 = 3600;
const TIME_LIMIT_PER_FILE: Duration = Duration::from_secs(1800);

pub enum ModelSource {
    Folder(PathBuf),
    /// The model is still to be downloaded into this folder.
    Hub(PathBuf),
    /// There is no model to be had, for this reason.
    None(String),
}

struct PinnedFile {
    name: &'static str,
    bytes: u64,
    sha256: &'static str,
}

impl ModelSource {
    /// The size of the whole download.
    pub const BYTES: u64 = FILES[0].bytes + FILES[1].bytes + FILES[2].bytes;

    pub fn of(environment: &Environment) -> Self {
        if !cfg!(feature = "embeddings") {
            return Self::None(LEFT_OUT.into());
        }
        match variable(environment, MODEL_VARIABLE) {
            Some("none") => return Self::None(format!("{MODEL_VARIABLE} is `none`")),
            Some(folder) => return Self::Folder(folder.into()),
            None => {}
        }
        let Some(cache) = user_folder(environment, "XDG_CACHE_HOME", ".cache") else {
            return Self::None("HOME is not set".into());
        };
        let own_folder = cache.join("gatework/models").join(MODEL_NAME);
        for folder in [&own_folder, &hugging_face_folder(environment, &cache)] {
            if FILES.iter().all(|file| file.is_in(folder)) {
                return Self::Folder(folder.clone());
            }
        }
        if is_offline(environment) {
            return Self::None("the model isn't downloaded, and HF_HUB_OFFLINE is set".into());
        }
        Self::Hub(own_folder)
    }

    /// Downloads the files that the folder lacks. This blocks, and calls `on_progress` with the size of
    /// each piece that arrives.
    pub fn download(
        folder: &Path,
        environment: &Environment,
        on_progress: &dyn Fn(u64),
    ) -> Result<()> {
        fs::create_dir_all(folder).with_context(|| format!("can't create {}", folder.display()))?;
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        let client = http_client(environment);
        let partial = folder.join("part");
        for file in FILES.iter().filter(|file| !file.is_in(folder)) {
            let context = || format!("can't download {} of {MODEL_NAME}", file.name);
            let body = file.request(&client, environment).with_context(context)?;
            if let Err(error) = file.save(body, &partial, on_progress) {
                let _ = fs::remove_file(&partial);
                return Err(error.context(context()));
            }
            fs::rename(&partial, folder.join(file.name))?;
        }
        Ok(())
    }
}

impl PinnedFile {
    fn is_in(&self, folder: &Path) -> bool {
        fs::metadata(folder.join(self.name)).is_ok_and(|metadata| metadata.len() == self.bytes)
    }

    fn request(&self, client: &ureq::Agent, environment: &Environment) -> Result<ureq::Body> {
        let endpoint = variable(environment, "HF_ENDPOINT")
            .unwrap_or(DEFAULT_ENDPOINT)
            .trim_end_matches('/');
        let url = format!("{endpoint}/{MODEL_NAME}/resolve/{REVISION}/{}", self.name);
        let mut request = client.get(url);
        if let Some(token) = variable(environment, "HF_TOKEN") {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        Ok(request.call()?.into_body())
    }

    /// Writes the body to `path`, and fails unless it has the pinned checksum.
    fn save(&self, body: ureq::Body, path: &Path, on_progress: &dyn Fn(u64)) -> Result<()> {
        // One byte too many is enough for the checksum to fail, so no more is read.
        let mut body = body.into_reader().take(self.bytes + 1);
        let mut file = File::create(path)?;
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 256 << 10];
        loop {
            let length = body.read(&mut buffer)?;
            if length == 0 {
                break;
            }
            file.write_all(&buffer[..length])?;
            hasher.update(&buffer[..length]);
            on_progress(length as u64);
        }
        ensure!(
            hex::encode(hasher.finalize()) == self.sha256,
            "its checksum is not the pinned one"
        );
        Ok(file.sync_all()?)
    }
}

/// Returns where Hugging Face's own tools would have put the model.
fn hugging_face_folder(environment: &Environment, cache: &Path) -> PathBuf {
    let hub_cache = if let Some(folder) = variable(environment, "HF_HUB_CACHE") {
        PathBuf::from(folder)
    } else if let Some(home) = variable(environment, "HF_HOME") {
        Path::new(home).join("hub")
    } else {
        cache.join("huggingface/hub")
    };
    let name = MODEL_NAME.replace('/', "--");
    hub_cache.join(format!("models--{name}/snapshots/{REVISION}"))
}

fn is_offline(environment: &Environment) -> bool {
    let value = variable(environment, "HF_HUB_OFFLINE").unwrap_or_default();
    matches!(value.to_lowercase().as_str(), "1" | "on" | "yes" | "true")
}

fn http_client(environment: &Environment) -> ureq::Agent {
    let seconds = variable(environment, "HF_HUB_DOWNLOAD_TIMEOUT")
        .and_then(|seconds| seconds.parse().ok())
        .unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let timeout = Some(Duration::from_secs(seconds.min(MAX_TIMEOUT_SECONDS)));
    let roots = rustls_native_certs::load_native_certs()
        .certs
        .into_iter()
        .map(|root| Certificate::from_der(&root).to_owned());
    #[allow(
        deprecated,
        reason = "the download is public and pinned by checksum, and ring needs no CMake"
    )]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(roots))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_resolve(timeout)
        .timeout_connect(timeout)
        .timeout_send_request(timeout)
        .timeout_recv_body(Some(TIME_LIMIT_PER_FILE))
        // A hub that goes silent must fail the download, or it would never be tried again.
        .timeout_per_read(timeout)
        .build()
        .new_agent()
}

/// An empty variable counts as unset.
fn variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    let value = environment.get(name).map(String::as_str);
    value.filter(|value| !value.is_empty())
}
