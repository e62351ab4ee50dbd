//! Where the model comes from: a folder, a cache, or the Hugging Face hub.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::encoder::FILES;
use gatework_core::environment::{Environment, MODEL_VARIABLE, user_folder};

const NAME: &str = "sentence-transformers/all-MiniLM-L6-v2";
const REVISION: &str = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41";
/// Of each of `FILES`.
const PINNED: [(u64, &str); 3] = [
    (
        612,
        "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41",
    ),
    (
        466_247,
        "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037",
    ),
    (
        90_868_376,
        "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    ),
];

pub enum ModelSource {
    Folder(PathBuf),
    /// It is still to be downloaded into this one.
    Hub(PathBuf),
    /// With the reason.
    None(String),
}

impl ModelSource {
    pub const BYTES: u64 = PINNED[0].0 + PINNED[1].0 + PINNED[2].0;

    pub fn of(environment: &Environment) -> Self {
        let get = |name: &str| environment.get(name).filter(|value| !value.is_empty());
        match get(MODEL_VARIABLE).map(String::as_str) {
            Some("none") => return Self::None(format!("{MODEL_VARIABLE} is `none`")),
            Some(folder) => return Self::Folder(folder.into()),
            None => {}
        }
        let Some(cache) = user_folder(environment, "XDG_CACHE_HOME", ".cache") else {
            return Self::None("HOME is not set".into());
        };
        let own = cache.join("gatework/models").join(NAME);
        let hub = get("HF_HUB_CACHE").map(PathBuf::from).unwrap_or(
            get("HF_HOME")
                .map_or(cache.join("huggingface"), PathBuf::from)
                .join("hub"),
        );
        let theirs = hub.join(format!(
            "models--{}/snapshots/{REVISION}",
            NAME.replace('/', "--")
        ));
        let is_offline = get("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()));
        match [own.clone(), theirs]
            .into_iter()
            .find(|folder| (0..FILES.len()).all(|at| is_whole(folder, at)))
        {
            Some(folder) => Self::Folder(folder),
            None if is_offline => {
                Self::None("the model isn't downloaded, and HF_HUB_OFFLINE is set".into())
            }
            None => Self::Hub(own),
        }
    }

    /// It blocks. `advance` gets each number of bytes.
    pub fn download(folder: &Path, environment: &Environment, advance: &dyn Fn(u64)) -> Result<()> {
        fs::create_dir_all(folder).with_context(|| format!("can't create {}", folder.display()))?;
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        let get = |name: &str| {
            environment
                .get(name)
                .map(String::as_str)
                .filter(|value| !value.is_empty())
        };
        let patience = Duration::from_secs(
            get("HF_HUB_DOWNLOAD_TIMEOUT")
                .and_then(|seconds| seconds.parse().ok())
                .unwrap_or(10)
                .min(3600),
        );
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
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_resolve(Some(patience))
            .timeout_connect(Some(patience));
        let agent = config
            .timeout_recv_body(Some(Duration::from_secs(1800)))
            .timeout_send_request(Some(patience))
            // A hub that goes silent must fail the download, or it would never be tried again.
            .timeout_per_read(Some(patience))
            .build()
            .new_agent();
        for (at, name) in FILES
            .iter()
            .enumerate()
            .filter(|(at, _)| !is_whole(folder, *at))
        {
            let endpoint = get("HF_ENDPOINT")
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/');
            let mut request = agent.get(format!("{endpoint}/{NAME}/resolve/{REVISION}/{name}"));
            if let Some(token) = get("HF_TOKEN") {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let (part, failed) = (folder.join("part"), || {
                format!("can't download {name} of {NAME}")
            });
            let saved = save(
                request
                    .call()
                    .with_context(failed)?
                    .into_body()
                    .into_reader(),
                &part,
                PINNED[at],
                advance,
            );
            saved
                .inspect_err(|_| drop(fs::remove_file(&part)))
                .with_context(failed)?;
            fs::rename(part, folder.join(name))?;
        }
        Ok(())
    }
}

fn is_whole(folder: &Path, file: usize) -> bool {
    fs::metadata(folder.join(FILES[file])).is_ok_and(|found| found.len() == PINNED[file].0)
}

fn save(
    body: impl Read,
    path: &Path,
    (size, checksum): (u64, &str),
    advance: &dyn Fn(u64),
) -> Result<()> {
    let (mut body, mut file, mut hasher, mut buffer) = (
        body.take(size + 1),
        File::create(path)?,
        Sha256::new(),
        vec![0; 256 << 10],
    );
    loop {
        match body.read(&mut buffer) {
            Ok(0) => break,
            Ok(read) => {
                file.write_all(&buffer[..read])?;
                hasher.update(&buffer[..read]);
                advance(read as u64);
            }
            Err(error) => bail!(error),
        }
    }
    ensure!(
        hex::encode(hasher.finalize()) == checksum,
        "its checksum is not the pinned one"
    );
    Ok(file.sync_all()?)
}
