//! Finds out which kind of forge is at an address, and opens it with the right token.

use std::ops::Deref;
use std::path::Path;

use gatework_core::environment::Environment;
use gatework_core::secrets::Secrets;

use crate::gitea::Gitea;
use crate::github::GitHub;
use crate::http::Transport;
use crate::rest::{Api, RestForge};
use crate::token::Token;
use crate::{Forge, ForgeAddress, ForgeError, ForgeErrorKind, Result};

pub struct Connection {
    forge: Box<dyn Forge>,
    token: Secrets,
    /// This names the repository, the forge and where the token has come from.
    pub description: String,
}

impl Connection {
    /// `cache` is a folder in which to keep replies, and how long the forge wants no request.
    pub fn open(
        address: &ForgeAddress,
        environment: &Environment,
        cache: Option<&Path>,
    ) -> Result<Self> {
        let transport = Transport::new(cache);
        let (kind, token, forge): (_, _, Box<dyn Forge>) = match address.on_github(environment) {
            Some(address) => {
                let token = Token::for_github(&address, environment)?;
                let api = Api::new::<GitHub>(transport, address, token.clone());
                ("GitHub", token, Box::new(RestForge::new(api, GitHub)))
            }
            None => {
                check_is_gitea(&transport, address)?;
                let token = Token::for_gitea(address, environment)?;
                let api = Api::new::<Gitea>(transport, address.clone(), token.clone());
                (
                    "Gitea or Forgejo",
                    token,
                    Box::new(RestForge::new(api, Gitea)),
                )
            }
        };
        Ok(Self {
            forge,
            token: Secrets::new([(&token.source, &token.value)]),
            description: format!(
                "{} on {} ({kind}), with the token from {}",
                address.repository(),
                address.host(),
                token.source
            ),
        })
    }

    /// Takes the token out of a text, such as the log of a CI run that has printed it.
    pub fn mask(&self, text: &str) -> String {
        self.token.mask(text)
    }
}

impl Deref for Connection {
    type Target = dyn Forge;

    fn deref(&self) -> &Self::Target {
        &*self.forge
    }
}

/// This asks with no token, since any other server must not get Gitea's.
fn check_is_gitea(transport: &Transport, address: &ForgeAddress) -> Result<()> {
    if Gitea::answers_at(transport, address)? {
        return Ok(());
    }
    let host = address.host();
    let reason = format!(
        "{host} is not github.com, and doesn't answer as Gitea or Forgejo. For GitHub Enterprise, set \
         GH_HOST={host}. If the forge is at another address, run `git config gatework.forge URL` with \
         the repository's web address"
    );
    Err(ForgeError::new(ForgeErrorKind::Unsupported, reason))
}
