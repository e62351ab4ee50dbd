//! The hosts that may be reached without `access`.

use gatework_core::environment::Environment;
use gatework_core::hosts::HostRule;
use url::Url;

/// The common package registries, and the places that toolchains are downloaded from. A host where
/// anybody can store anything, such as github.com or a cloud's storage, is not among them.
const PACKAGE_HOSTS: &[&str] = &[
    // Python
    "pypi.org",
    "pypi.python.org",
    "files.pythonhosted.org",
    "bootstrap.pypa.io",
    "www.python.org",
    "releases.astral.sh",
    "download.pytorch.org",
    "conda.anaconda.org",
    "repo.anaconda.com",
    // Rust
    "crates.io",
    "index.crates.io",
    "static.crates.io",
    "static.rust-lang.org",
    "sh.rustup.rs",
    // JavaScript
    "registry.npmjs.org",
    "registry.yarnpkg.com",
    "repo.yarnpkg.com",
    "nodejs.org",
    "jsr.io",
    "npm.jsr.io",
    // Go
    "proxy.golang.org",
    "sum.golang.org",
    "go.dev",
    "dl.google.com",
    // Java
    "repo.maven.apache.org",
    "repo1.maven.org",
    "maven.google.com",
    "plugins.gradle.org",
    "plugins-artifacts.gradle.org",
    "services.gradle.org",
    "downloads.gradle.org",
    // Other languages
    "rubygems.org",
    "index.rubygems.org",
    "repo.packagist.org",
    "api.nuget.org",
    "repo.hex.pm",
    "builds.hex.pm",
    "pub.dev",
    "hackage.haskell.org",
    "cpan.metacpan.org",
    "www.cpan.org",
    "cloud.r-project.org",
    "cran.r-project.org",
    "center2.conan.io",
    "wrapdb.mesonbuild.com",
    // Linux distributions
    "deb.debian.org",
    "security.debian.org",
    "archive.ubuntu.com",
    "security.ubuntu.com",
    "ports.ubuntu.com",
    "dl-cdn.alpinelinux.org",
];

/// gatework can't tell which model a plain command or an ACP agent uses, so it allows all of these.
pub const MODEL_PROVIDERS: &[&str] = &[
    "api.anthropic.com",
    "claude.ai",
    "platform.claude.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "aiplatform.googleapis.com",
    "oauth2.googleapis.com",
    "api.githubcopilot.com",
    "*.githubcopilot.com",
    "openrouter.ai",
    "api.mistral.ai",
    "api.deepseek.com",
    "api.x.ai",
    "api.groq.com",
    "api.together.xyz",
    "api.fireworks.ai",
    "api.cerebras.ai",
    "api.cohere.com",
    "api.moonshot.ai",
    "api.z.ai",
    "models.dev",
];

/// The variables by which package managers are pointed at a mirror, in capitals.
const INDEX_VARIABLES: &[&str] = &[
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS",
    "PIP_TRUSTED_HOST",
    "UV_INDEX",
    "UV_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "CONDA_CHANNEL_ALIAS",
    "NPM_CONFIG_REGISTRY",
    "YARN_REGISTRY",
    "YARN_NPM_REGISTRY_SERVER",
    "COREPACK_NPM_REGISTRY",
    "GOPROXY",
    "RUSTUP_DIST_SERVER",
    "RUSTUP_UPDATE_ROOT",
];
const BASE_URL_SUFFIXES: &[&str] = &["_BASE_URL", "_API_BASE", "_API_URL", "_ENDPOINT"];
/// The address in this variable usually has no scheme, and may have no port.
const OLLAMA_VARIABLE: &str = "OLLAMA_HOST";
const OLLAMA_PORT: u16 = 11434;

pub fn rules(hosts: &[&str]) -> Vec<HostRule> {
    hosts.iter().map(|host| HostRule::new(host, None)).collect()
}

pub fn package_hosts() -> Vec<HostRule> {
    rules(PACKAGE_HOSTS)
}

pub fn is_index_variable(name: &str) -> bool {
    let is_of_cargo = name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX");
    let mut known = INDEX_VARIABLES.iter();
    is_of_cargo || known.any(|known| known.eq_ignore_ascii_case(name))
}

/// Whether the variable is for a package index, and is passed on without `pass_env`. One with a
/// password isn't, nor is one that names a folder of this machine.
pub fn is_open_index(name: &str, value: &str) -> bool {
    let is_local = value.starts_with('/') || value.contains("file:");
    is_index_variable(name) && !value.contains('@') && !is_local
}

/// Returns each host, with its port, that a base-URL or package-index variable names.
pub fn hosts_named_by(variables: &Environment) -> Vec<HostRule> {
    let mut hosts = Vec::new();
    for (name, value) in variables {
        let is_base_url = BASE_URL_SUFFIXES.iter().any(|end| name.ends_with(end));
        if name == OLLAMA_VARIABLE && !value.contains("://") {
            let rule = HostRule::parse(value).ok();
            hosts.extend(
                rule.filter(|_| !value.contains('*'))
                    .map(|rule| match rule.port() {
                        Some(_) => rule,
                        None => HostRule::new(value, Some(OLLAMA_PORT)),
                    }),
            );
        } else if is_base_url || name == OLLAMA_VARIABLE || is_index_variable(name) {
            hosts.extend(hosts_in_addresses(value));
        }
    }
    hosts
}

/// The text is one address, or a list of them as pip, uv, cargo or Go would write it.
pub fn hosts_in_addresses(text: &str) -> Vec<HostRule> {
    let items = text.split(|c: char| c.is_whitespace() || c == ',' || c == '|');
    let hosts = items.filter_map(|item| {
        let url = Url::parse(&item[item.find("http")?..]).ok()?;
        let host = url.host_str().filter(|host| !host.contains('*'))?;
        Some(HostRule::new(host, Some(url.port_or_known_default()?)))
    });
    hosts.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str, value: &str) -> Vec<String> {
        let hosts = hosts_named_by(&Environment::from([(name.into(), value.into())]));
        hosts.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn each_kind_of_variable_names_its_hosts() {
        let cases: [(&str, &str, &[&str]); 7] = [
            (
                "OPENAI_BASE_URL",
                "http://localhost:81/v1",
                &["localhost:81"],
            ),
            (
                "npm_config_registry",
                "https://u:p@a.test/",
                &["a.test:443"],
            ),
            (
                "GOPROXY",
                "https://a.test|http://b.test,direct",
                &["a.test:443", "b.test:80"],
            ),
            ("UV_INDEX", "own=https://a.test/simple", &["a.test:443"]),
            (
                "CARGO_REGISTRIES_OWN_INDEX",
                "sparse+https://a.test/",
                &["a.test:443"],
            ),
            ("OLLAMA_HOST", "localhost", &["localhost:11434"]),
            ("OLLAMA_HOST", "0.0.0.0:81", &["0.0.0.0:81"]),
        ];
        for (name, value, expected) in cases {
            assert_eq!(named(name, value), expected, "{name}");
        }
    }

    #[test]
    fn any_other_variable_names_none() {
        assert_eq!(named("DATABASE_URL", "http://localhost:5432"), [""; 0]);
    }
}
