//! Tells the forge and the repository from the address of a git remote.

use gatework_core::environment::Environment;
use url::Url;

const GITHUB: &str = "github.com";

#[derive(Clone, Debug, PartialEq)]
pub struct ForgeAddress {
    /// This is the forge's front page. It ends with a slash, and has no user or password.
    root: Url,
    owner: String,
    name: String,
    /// An SSH address says nothing of the web server's port.
    is_port_known: bool,
}

impl ForgeAddress {
    /// Returns None for a local path, and for anything else that names no host, owner and repository.
    pub fn parse(address: &str) -> Option<Self> {
        let url = match address.split_once(':') {
            Some((host, path)) if !path.starts_with("//") && !host.contains('/') => {
                Url::parse(&format!("ssh://{host}/{path}"))
            }
            _ => Url::parse(address),
        };
        let url = url.ok()?;
        let mut folders: Vec<&str> = url
            .path_segments()?
            .filter(|name| !name.is_empty())
            .collect();
        let name = folders.pop()?;
        let owner = folders.pop()?;
        let host = url.host_str()?.to_lowercase();
        let is_web = matches!(url.scheme(), "http" | "https");
        let root = if is_github_com(&host) {
            format!("https://{GITHUB}/")
        } else if is_web {
            let prefix: String = folders.iter().map(|folder| format!("{folder}/")).collect();
            format!("{}/{prefix}", url.origin().ascii_serialization())
        } else if matches!(url.scheme(), "ssh" | "git" | "git+ssh") {
            format!("https://{host}/")
        } else {
            return None;
        };
        Some(Self {
            root: root.parse().ok()?,
            owner: owner.into(),
            name: name.strip_suffix(".git").unwrap_or(name).into(),
            is_port_known: is_web,
        })
    }

    /// Returns the address with GitHub's true port, if it is on github.com or on `GH_HOST`.
    pub(crate) fn on_github(&self, environment: &Environment) -> Option<Self> {
        if self.host() == GITHUB {
            return Some(self.clone());
        }
        let named = environment.get("GH_HOST")?;
        let named = named
            .split_once("://")
            .map_or(named.as_str(), |(_, host)| host);
        let root = Url::parse(&format!("{}://{named}", self.root.scheme())).ok()?;
        let is_same_port = !self.is_port_known || root.port() == self.root.port();
        (root.host() == self.root.host() && is_same_port).then(|| Self {
            root,
            ..self.clone()
        })
    }

    /// Returns the host, with its port unless that is the usual one.
    pub(crate) fn host(&self) -> &str {
        self.root.authority()
    }

    pub(crate) fn root(&self) -> &Url {
        &self.root
    }

    pub(crate) fn owner(&self) -> &str {
        &self.owner
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Returns the repository's name, as in `owner/shop`.
    pub fn repository(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }
}

fn is_github_com(host: &str) -> bool {
    let host = host.trim_end_matches('.');
    host == GITHUB || host.ends_with(".github.com")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(address: &str) -> Option<String> {
        let parsed = ForgeAddress::parse(address)?;
        Some(format!("{} {}", parsed.root, parsed.repository()))
    }

    #[test]
    fn each_form_of_address_gives_the_forge_and_the_repository() {
        for (address, expected) in [
            (
                "git@github.com:ada/shop.git",
                "https://github.com/ ada/shop",
            ),
            (
                "ssh://git@ssh.github.com:443/ada/shop",
                "https://github.com/ ada/shop",
            ),
            (
                "http://x:secret@GitHub.com/ada/shop.git/",
                "https://github.com/ ada/shop",
            ),
            (
                "http://u:secret@127.0.0.1:3000/git/ada/shop.git",
                "http://127.0.0.1:3000/git/ ada/shop",
            ),
            (
                "ssh://git@code.example:2222/ada/shop.js.git",
                "https://code.example/ ada/shop.js",
            ),
            (
                "https://github.com.example/ada/shop",
                "https://github.com.example/ ada/shop",
            ),
        ] {
            assert_eq!(parts(address).as_deref(), Some(expected), "{address}");
        }
    }

    #[test]
    fn a_path_is_on_no_forge() {
        for address in [
            "/srv/git/shop.git",
            "../a/shop",
            "file:///srv/ada/shop",
            "./a:b/c",
            "host:shop",
        ] {
            assert_eq!(parts(address), None, "{address}");
        }
    }

    #[test]
    fn only_github_com_and_gh_host_are_github() {
        let environment = [("GH_HOST".to_string(), "ghe.example:8443".to_string())].into();
        let github_host = |address| {
            let found = ForgeAddress::parse(address)
                .unwrap()
                .on_github(&environment);
            found.map(|address| address.host().to_string())
        };
        assert_eq!(github_host("git@github.com:a/b").unwrap(), "github.com");
        assert_eq!(
            github_host("git@ghe.example:a/b").unwrap(),
            "ghe.example:8443"
        );
        assert_eq!(
            github_host("https://ghe.example:8443/a/b").unwrap(),
            "ghe.example:8443"
        );
        assert_eq!(github_host("https://ghe.example:3000/a/b"), None);
        assert_eq!(github_host("https://github.com.example/a/b"), None);
        assert_eq!(github_host("https://github.com@other.example/a/b"), None);
    }
}
