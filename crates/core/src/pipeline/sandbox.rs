//! The sandbox that a contract asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Command;
use super::glob::PathSet;
use super::mistake::UnplacedDiagnostic;
use super::placement::Placement;
use super::reader::Reader;
use super::yaml::{Kind, Value};

pub const KEYS: &[&str] = &[
    "engine",
    "image",
    "build",
    "mount",
    "env",
    "network",
    "memory",
    "cpus",
    "pids",
    "prepare",
    "warm",
    "services",
    "kubernetes",
];
pub const SERVICE_KEYS: &[&str] = &["image", "env", "run", "ready", "timeout", "user"];
/// Docker takes no less.
const MIN_MEMORY: u64 = 6 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct SandboxSpec {
    pub engine: EngineChoice,
    pub image: Image,
    /// Absolute, or starting with `~/`.
    pub mounts: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub network: bool,
    pub memory: u64,
    pub cpus: Option<f64>,
    pub pids: u32,
    pub prepare: Option<Recipe>,
    pub warm: Option<Recipe>,
    pub services: BTreeMap<String, Service>,
    pub kubernetes: Placement,
}

/// How to make a layer that gates start from.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    pub run: Command,
    /// Empty for `warm`, which sees the base.
    pub inputs: PathSet,
    pub pass_env: Vec<String>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub image: String,
    pub env: BTreeMap<String, String>,
    /// In place of the image's own command.
    pub run: Option<Command>,
    pub ready: Option<Command>,
    pub timeout: Duration,
    /// In place of the image's own.
    pub user: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineChoice {
    Auto,
    Docker,
    Bubblewrap,
    Kubernetes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Image {
    /// The host's system folders.
    Host,
    Named(String),
    /// The path of a Dockerfile.
    Built(String),
}

impl EngineChoice {
    pub const NAMES: &[(&str, Self)] = &[
        ("auto", Self::Auto),
        ("docker", Self::Docker),
        ("bubblewrap", Self::Bubblewrap),
        ("kubernetes", Self::Kubernetes),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES
            .iter()
            .find(|(_, choice)| *choice == self)
            .map_or("", |(name, _)| name)
    }
}

impl Default for SandboxSpec {
    fn default() -> Self {
        Self {
            engine: EngineChoice::Auto,
            image: Image::Host,
            mounts: Vec::new(),
            env: BTreeMap::new(),
            network: false,
            memory: 4 << 30,
            cpus: None,
            pids: 4096,
            prepare: None,
            warm: None,
            services: BTreeMap::new(),
            kubernetes: Placement::default(),
        }
    }
}

impl SandboxSpec {
    /// This sandbox with the value's keys over it. `env` merges by name; the rest replace.
    pub(super) fn merged(&self, reader: &mut Reader, value: Option<&Value>) -> Self {
        let Some(fields) = value.and_then(|value| reader.fields(value, "`sandbox`", KEYS)) else {
            return self.clone();
        };
        let image = match (fields.get("image"), fields.get("build")) {
            (Some(_), Some(build)) => reader.fail(build.place, "give `image` or `build`, not both"),
            (Some(image), None) => image_name(reader, image).map(Image::Named),
            (None, Some(build)) => reader.existing_file(build).map(Image::Built),
            (None, None) => fields
                .written("image")
                .or(fields.written("build"))
                .map(|_| Image::Host),
        };
        let mounts = fields
            .get("mount")
            .map(|value| reader.each(Some(value), mount));
        let merged = Self {
            engine: reader
                .choice(fields.get("engine"), EngineChoice::NAMES)
                .unwrap_or(self.engine),
            image: image.unwrap_or(self.image.clone()),
            mounts: mounts.unwrap_or(self.mounts.clone()),
            env: self
                .env
                .clone()
                .into_iter()
                .chain(reader.env(fields.get("env")))
                .collect(),
            network: reader.flag(fields.get("network")).unwrap_or(self.network),
            memory: fields
                .get("memory")
                .and_then(|v| memory(reader, v))
                .unwrap_or(self.memory),
            cpus: fields
                .get("cpus")
                .and_then(|value| cpus(reader, value))
                .or(self.cpus),
            pids: reader
                .number(fields.get("pids"), 8..=4_000_000)
                .unwrap_or(self.pids),
            prepare: fields
                .written("prepare")
                .map_or(self.prepare.clone(), |value| {
                    recipe(reader, value, &["run", "inputs", "pass_env", "timeout"])
                }),
            warm: fields.written("warm").map_or(self.warm.clone(), |value| {
                recipe(reader, value, &["run", "pass_env", "timeout"])
            }),
            services: fields
                .written("services")
                .map_or(self.services.clone(), |value| services(reader, value)),
            kubernetes: self.kubernetes.merged(reader, fields.get("kubernetes")),
        };
        if let Some((problem, hint)) = merged.beyond(merged.engine) {
            reader.note(UnplacedDiagnostic::at(fields.place, problem).hint(Some(hint)));
        }
        merged
    }

    /// What of this sandbox an engine can't give, and what to do about it.
    pub fn beyond(&self, engine: EngineChoice) -> Option<(&'static str, &'static str)> {
        Some(match engine {
            EngineChoice::Bubblewrap if self.image != Image::Host => (
                "bubblewrap can't run an `image` or a `build`",
                "use `engine: docker`, or the host's programs",
            ),
            EngineChoice::Bubblewrap if !self.services.is_empty() => {
                ("bubblewrap can't run `services`", "use `engine: docker`")
            }
            EngineChoice::Kubernetes if matches!(self.image, Image::Built(_)) => (
                "Kubernetes can't run a `build`, since its nodes get images only from a registry",
                "push the image to one, and name it as `image`",
            ),
            EngineChoice::Kubernetes if !self.mounts.is_empty() => (
                "Kubernetes can't `mount` this machine's folders",
                "put their files into the `image`, or fetch them with `prepare`",
            ),
            _ => return None,
        })
    }
}

/// A command alone will do. Null takes back the pipeline's.
fn recipe(reader: &mut Reader, value: &Value, keys: &[&str]) -> Option<Recipe> {
    let plain = |run| Recipe {
        run,
        inputs: PathSet::default(),
        pass_env: Vec::new(),
        timeout: Duration::from_secs(30 * 60),
    };
    if !matches!(value.kind, Kind::Map(_)) {
        return Some(value)
            .filter(|value| !value.is_null())
            .and_then(|value| reader.command(value))
            .map(plain);
    }
    let fields = reader.fields(value, "this", keys)?;
    let (inputs, pass_env) = (
        reader.paths(fields.get("inputs")),
        reader.variable_names(fields.get("pass_env")),
    );
    let timeout = reader.duration(fields.get("timeout"));
    let Some(run) = fields.get("run") else {
        return reader.fail(value.place, "this has no `run`");
    };
    let plain = plain(reader.command(run)?);
    Some(Recipe {
        inputs,
        pass_env,
        timeout: timeout.unwrap_or(plain.timeout),
        ..plain
    })
}

fn services(reader: &mut Reader, value: &Value) -> BTreeMap<String, Service> {
    let entries = reader.entries(value, "`services`").unwrap_or_default();
    let services = entries.iter().filter_map(|entry| {
        let fields = reader.fields(&entry.value, "a service", SERVICE_KEYS)?;
        let [run, ready] =
            ["run", "ready"].map(|key| fields.get(key).and_then(|value| reader.command(value)));
        let (env, timeout) = (
            reader.env(fields.get("env")),
            reader
                .duration(fields.get("timeout"))
                .unwrap_or(Duration::from_secs(60)),
        );
        let user = reader.number(fields.get("user"), 1..=i32::MAX as u32);
        let Some(image) = fields.get("image") else {
            return reader.fail(
                entry.place,
                format!("service `{}` has no `image`", entry.key),
            );
        };
        Some((
            entry.key.to_string(),
            Service {
                image: image_name(reader, image)?,
                env,
                run,
                ready,
                timeout,
                user,
            },
        ))
    });
    services.collect()
}

/// The name becomes part of a URL, so it is held to the characters of an image reference.
pub(super) fn image_name(reader: &mut Reader, value: &Value) -> Option<String> {
    let name = reader.filled(value, "`image`")?;
    let plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    if !plain || name.contains("..") || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return reader.fail(value.place, format!("`{name}` is not the name of an image"));
    }
    Some(name)
}

fn mount(reader: &mut Reader, value: &Value) -> Option<String> {
    let path = reader.filled(value, "a mount")?;
    let folder = path.trim_end_matches('/');
    if !(folder.starts_with('/') || folder.starts_with("~/")) || path.split('/').any(|p| p == "..")
    {
        let rule = "give the absolute path of a host folder below `/`, with no `..`";
        return reader.fail(value.place, format!("bad mount `{path}`: {rule}"));
    }
    Some(folder.into())
}

/// As in Docker, `512m`, `512MB` and `512MiB` are all the same.
fn memory(reader: &mut Reader, value: &Value) -> Option<u64> {
    let text = reader.text(value)?;
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let unit = unit.strip_suffix('b').unwrap_or(&unit);
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|u| *u == unit.strip_suffix('i').unwrap_or(unit));
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(n, p)| n * 1024f64.powi(p as i32));
    match bytes.filter(|bytes| (MIN_MEMORY as f64..1e18).contains(bytes)) {
        Some(bytes) => Some(bytes as u64),
        None => {
            let expected = "expected a size of at least 6MiB, such as 512MiB or 4GiB";
            reader.fail(value.place, format!("{expected}, not `{text}`"))
        }
    }
}

fn cpus(reader: &mut Reader, value: &Value) -> Option<f64> {
    let text = reader.text(value)?;
    text.parse()
        .ok()
        .filter(|cpus| (0.01..=10_000.0).contains(cpus))
        .or_else(|| {
            reader.fail(
                value.place,
                format!("expected a number of CPUs, such as 2 or 0.5, not `{text}`"),
            )
        })
}
