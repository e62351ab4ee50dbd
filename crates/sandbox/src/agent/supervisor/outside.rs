//! What a supervisor does for a confined agent from outside: it serves the network proxy, and keeps the
//! login fresh on both sides. So both go on when the daemon is killed.

use anyhow::{Context, Result};
use gatework_core::environment::Environment;
use tokio::runtime::{Builder, Runtime};

use crate::agent::CallFolder;
use crate::confinement::{ConfinedOrder, LoginKeeper, PROXY_SETTINGS_VARIABLE};
use crate::network::{NetworkProxy, ProxySettings};

pub struct OutsideServices {
    proxy: NetworkProxy,
    login: Option<LoginKeeper>,
    /// This is an Option only so that it can be shut down without waiting.
    runtime: Option<Runtime>,
}

impl OutsideServices {
    pub fn start(
        order: &ConfinedOrder,
        folder: &CallFolder,
        environment: &Environment,
    ) -> Result<Self> {
        let settings = proxy_settings(environment).context("the proxy has no settings")?;
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let proxy = {
            let _within_runtime = runtime.enter();
            NetworkProxy::start(&folder.network_folder(), settings)?
        };
        let login = match &order.login {
            Some(files) => LoginKeeper::start(files, folder)?,
            None => None,
        };
        Ok(Self {
            proxy,
            login,
            runtime: Some(runtime),
        })
    }

    /// Passes on a login that was refreshed, and returns the hosts that were refused so far.
    pub fn poll(&mut self) -> Vec<String> {
        if let Some(login) = &mut self.login {
            // Either file may be missing for a moment, and the next poll tries again.
            let _ = login.pass_on_changes();
        }
        self.proxy.refused_hosts()
    }
}

impl Drop for OutsideServices {
    /// Looking up a name can't be cancelled, and must not hold up the end of the call.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub fn proxy_settings(environment: &Environment) -> Option<ProxySettings> {
    serde_json::from_str(environment.get(PROXY_SETTINGS_VARIABLE)?).ok()
}
