//! The only way out for an agent, `prepare` or `warm`, none of which has a network of its own.
//!
//! A [`Forwarder`] runs inside, as the parent of the command. It listens on the inner loopback, and
//! passes each connection through a Unix socket to the [`NetworkProxy`] outside. The proxy decides by
//! name which hosts may be reached, and adds the model's key to requests for the model.

mod default_hosts;
mod forwarder;
mod key_command;
mod lent_gatework;
mod manifests;
mod model_route;
mod proxy;
#[cfg(test)]
mod tests;
mod upstream;

pub(crate) use default_hosts::{
    MODEL_PROVIDERS, hosts_in_addresses, hosts_named_by, is_index_variable, is_open_index,
    package_hosts, rules,
};
pub use forwarder::Forwarder;
pub(crate) use key_command::KeyCommand;
pub(crate) use lent_gatework::LentGatework;
pub(crate) use manifests::hosts_in_manifests;
pub(crate) use model_route::ModelRoute;
pub(crate) use proxy::{NetworkProxy, ProxySettings};

/// The name of the proxy's socket, in a folder that holds nothing else.
const SOCKET_NAME: &str = "proxy.sock";
