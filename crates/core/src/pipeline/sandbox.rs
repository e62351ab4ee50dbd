//! Describes and reads the sandbox that a contract asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use super::glob::PathSet;
use super::placement::Placement;
use super::reader::{Fields, Reader};
use super::withheld::Withheld;
use super::yaml::{Value, YamlEntry};
use super::{Access, Command};

pub const KEYS: &[&str] = &[
    "engine",
    "image",
    "build",
    "tools",
    "mount",
    "env",
    "network",
    "memory",
    "disk",
    "cpus",
    "pids",
    "prepare",
    "warm",
    "services",
    "kubernetes",
];
pub const SERVICE_KEYS: &[&str] = &["image", "env", "run", "ready", "timeout", "user"];
pub const PREPARE_KEYS: &[&str] = &["run", "inputs", "pass_env", "access", "timeout"];
pub const WARM_KEYS: &[&str] = &["run", "pass_env", "access", "timeout"];
const DEFAULT_RECIPE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const DEFAULT_SERVICE_TIMEOUT: Duration = Duration::from_secs(60);
/// Docker takes no lower limit on memory than this.
const MIN_SIZE_BYTES: u64 = 6 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct SandboxSpec {
    pub engine: EngineChoice,
    pub image: Image,
    /// The names of programs that a sandbox with no image gets from the submitter's PATH.
    pub tools: Vec<String>,
    /// Each path is absolute, or starts with `~/`.
    pub mounts: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub network: bool,
    pub memory: u64,
    /// One command, or one start of an agent, may write this many bytes.
    pub disk: u64,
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
    /// This is empty for `warm`, which sees the whole base.
    pub inputs: PathSet,
    pub pass_env: Vec<String>,
    pub access: Access,
    /// It runs a stranger's code, and so is given no path and no password.
    pub is_untrusted: bool,
    pub timeout: Duration,
}

/// A container that runs beside the checks, such as a database.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub image: String,
    pub env: BTreeMap<String, String>,
    /// This replaces the image's own command.
    pub run: Option<Command>,
    pub ready: Option<Command>,
    pub timeout: Duration,
    /// This replaces the image's own user.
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
            tools: Vec::new(),
            mounts: Vec::new(),
            env: BTreeMap::new(),
            network: false,
            memory: 4 << 30,
            disk: Self::DEFAULT_DISK,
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
    pub const DEFAULT_DISK: u64 = 32 << 30;
    /// The PATH of a sandbox with no image, unless its `env` has one.
    pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

    /// Returns this sandbox with the value's keys over it. `env` and `kubernetes` merge by name,
    /// and the other keys replace what was there.
    pub(super) fn merged(&self, reader: &mut Reader, value: Option<&Value>) -> Self {
        let mut merged = self.clone();
        let Some(fields) = value.and_then(|value| reader.fields(value, "`sandbox`", KEYS)) else {
            return merged;
        };
        if let Some(image) = read_image(reader, &fields) {
            merged.image = image;
        }
        if let Some(value) = fields.get("tools") {
            merged.tools = reader.each(Some(value), read_tool);
        }
        if let Some(value) = fields.get("mount") {
            merged.mounts = reader.each(Some(value), read_mount);
        }
        if let Some(engine) = reader.choice(fields.get("engine"), EngineChoice::NAMES) {
            merged.engine = engine;
        }
        merged.env.extend(reader.env(fields.get("env")));
        if let Some(network) = reader.flag(fields.get("network")) {
            merged.network = network;
        }
        if let Some(value) = fields.get("memory") {
            merged.memory = read_size(reader, value).unwrap_or(self.memory);
        }
        if let Some(value) = fields.get("disk") {
            merged.disk = read_size(reader, value).unwrap_or(self.disk);
        }
        if let Some(value) = fields.get("cpus") {
            merged.cpus = read_cpus(reader, value).or(self.cpus);
        }
        if let Some(pids) = reader.number(fields.get("pids"), 8..=4_000_000) {
            merged.pids = pids;
        }
        if let Some(value) = fields.get_even_null("prepare") {
            merged.prepare = read_recipe(reader, value, PREPARE_KEYS);
        }
        if let Some(value) = fields.get_even_null("warm") {
            merged.warm = read_recipe(reader, value, WARM_KEYS);
        }
        if let Some(value) = fields.get_even_null("services") {
            merged.services = read_services(reader, value);
        }
        merged.kubernetes = self.kubernetes.merged(reader, fields.get("kubernetes"));
        if let Some((problem, hint)) = merged.beyond(merged.engine) {
            reader.report_with_hint(fields.span, problem, hint);
        }
        merged
    }

    /// Says what of this sandbox an engine can't provide, and what to do about it.
    pub fn beyond(&self, engine: EngineChoice) -> Option<(&'static str, &'static str)> {
        match engine {
            EngineChoice::Bubblewrap if self.image != Image::Host => Some((
                "bubblewrap can't run an `image` or a `build`",
                "use `engine: docker`, or the host's programs",
            )),
            EngineChoice::Bubblewrap if !self.services.is_empty() => {
                Some(("bubblewrap can't run `services`", "use `engine: docker`"))
            }
            EngineChoice::Kubernetes if matches!(self.image, Image::Built(_)) => Some((
                "Kubernetes can't run a `build`, since its nodes get images only from a registry",
                "push the image to one, and name it as `image`",
            )),
            EngineChoice::Kubernetes if !self.mounts.is_empty() => Some((
                "Kubernetes can't `mount` this machine's folders",
                "put their files into the `image`, or fetch them with `prepare`",
            )),
            _ => None,
        }
    }
}

/// Reads `image` or `build`. A null for either takes back the pipeline's image.
fn read_image(reader: &mut Reader, fields: &Fields) -> Option<Image> {
    match (fields.get("image"), fields.get("build")) {
        (Some(_), Some(build)) => reader.fail(build.span, "give `image` or `build`, not both"),
        (Some(image), None) => read_image_name(reader, image).map(Image::Named),
        (None, Some(build)) => reader.existing_file(build).map(Image::Built),
        (None, None) if fields.get_even_null("image").is_some() => Some(Image::Host),
        (None, None) if fields.get_even_null("build").is_some() => Some(Image::Host),
        (None, None) => None,
    }
}

/// The name becomes part of a URL, so it is held to the characters of an image reference.
pub(super) fn read_image_name(reader: &mut Reader, value: &Value) -> Option<String> {
    let name = reader.non_blank(value, "`image`")?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_allowed)
        && !name.contains("..");
    if !is_valid {
        return reader.fail(value.span, format!("`{name}` is not the name of an image"));
    }
    Some(name)
}

/// The value is a mapping, or a command alone. A null takes back the pipeline's recipe.
fn read_recipe(reader: &mut Reader, value: &Value, allowed_keys: &[&str]) -> Option<Recipe> {
    if value.is_null() {
        return None;
    }
    let is_untrusted = reader.withheld == Withheld::AllSecrets;
    if !value.is_map() {
        return Some(Recipe {
            run: reader.command(value)?,
            inputs: PathSet::default(),
            pass_env: Vec::new(),
            access: Access::default(),
            is_untrusted,
            timeout: DEFAULT_RECIPE_TIMEOUT,
        });
    }
    let fields = reader.fields(value, "this", allowed_keys)?;
    let inputs = reader.paths(fields.get("inputs"));
    let pass_env = reader.passed_variables(fields.get("pass_env"));
    let access = Access::from_yaml(reader, fields.get("access"));
    let timeout = reader.duration(fields.get("timeout"));
    let Some(run) = fields.get("run") else {
        return reader.fail(value.span, "this has no `run`");
    };
    Some(Recipe {
        run: reader.command(run)?,
        inputs,
        pass_env,
        access,
        is_untrusted,
        timeout: timeout.unwrap_or(DEFAULT_RECIPE_TIMEOUT),
    })
}

fn read_services(reader: &mut Reader, value: &Value) -> BTreeMap<String, Service> {
    let mut services = BTreeMap::new();
    for entry in reader.entries_or_empty(Some(value), "`services`").iter() {
        if let Some(service) = read_service(reader, entry) {
            services.insert(entry.key.to_string(), service);
        }
    }
    services
}

fn read_service(reader: &mut Reader, entry: &YamlEntry) -> Option<Service> {
    let fields = reader.fields(&entry.value, "a service", SERVICE_KEYS)?;
    let run = fields.get("run").and_then(|value| reader.command(value));
    let ready = fields.get("ready").and_then(|value| reader.command(value));
    let env = reader.env(fields.get("env"));
    let timeout = reader.duration(fields.get("timeout"));
    let user = reader.number(fields.get("user"), 1..=i32::MAX as u32);
    let Some(image) = fields.get("image") else {
        let message = format!("service `{}` has no `image`", entry.key);
        return reader.fail(entry.span, message);
    };
    Some(Service {
        image: read_image_name(reader, image)?,
        env,
        run,
        ready,
        timeout: timeout.unwrap_or(DEFAULT_SERVICE_TIMEOUT),
        user,
    })
}

fn read_tool(reader: &mut Reader, value: &Value) -> Option<String> {
    let name = reader.non_blank(value, "a tool")?;
    let is_allowed = |c: char| c.is_alphanumeric() || "._+-".contains(c);
    if !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_allowed) {
        let rule = "give the name of a program on the PATH, and put a folder under `mount`";
        return reader.fail(value.span, format!("bad tool `{name}`: {rule}"));
    }
    Some(name)
}

fn read_mount(reader: &mut Reader, value: &Value) -> Option<String> {
    let path = reader.non_blank(value, "a mount")?;
    let folder = path.trim_end_matches('/');
    let is_absolute = folder.starts_with('/') || folder.starts_with("~/");
    if !is_absolute || path.split('/').any(|part| part == "..") {
        let rule = "give the absolute path of a host folder below `/`, with no `..`";
        return reader.fail(value.span, format!("bad mount `{path}`: {rule}"));
    }
    Some(folder.into())
}

fn read_size(reader: &mut Reader, value: &Value) -> Option<u64> {
    let text = reader.text(value)?;
    if let Some(bytes) = parse_size(&text)
        && (MIN_SIZE_BYTES as f64..1e18).contains(&bytes)
    {
        return Some(bytes as u64);
    }
    let expected = "expected a size of at least 6MiB, such as 512MiB or 4GiB";
    reader.fail(value.span, format!("{expected}, not `{text}`"))
}

/// Returns a size in bytes. As in Docker, `512m`, `512MB` and `512MiB` are all the same.
pub(super) fn parse_size(text: &str) -> Option<f64> {
    let unit_start = text.find(char::is_alphabetic).unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    let unit = unit.to_lowercase();
    let unit = unit.strip_suffix('b').unwrap_or(&unit);
    let unit = unit.strip_suffix('i').unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|it| *it == unit)?;
    let number: f64 = number.trim().parse().ok()?;
    Some(number * 1024f64.powi(power as i32))
}

fn read_cpus(reader: &mut Reader, value: &Value) -> Option<f64> {
    let text = reader.text(value)?;
    if let Ok(cpus) = text.parse()
        && (0.01..=10_000.0).contains(&cpus)
    {
        return Some(cpus);
    }
    let message = format!("expected a number of CPUs, such as 2 or 0.5, not `{text}`");
    reader.fail(value.span, message)
}
