//! Sends requests to one namespace of a cluster, and sorts their failures into transient and lasting
//! ones.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client, Resource};

use crate::retry::transient;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Namespace {
    pub client: Client,
    pub name: String,
    /// The URL of the API server, for messages.
    pub server: String,
}

impl Namespace {
    /// The objects of this API stay JSON, since few of their fields are read.
    pub fn api<K: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        let resource = ApiResource::erase::<K>(&());
        Api::namespaced_with(self.client.clone(), &self.name, &resource)
    }

    /// Awaits a request with a time limit, and explains its failure.
    pub async fn send<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
            Ok(answer) => answer.map_err(|error| self.explain(error)),
            Err(_) => Err(self.no_answer("timed out")),
        }
    }

    /// Returns a transient error, unless only a person can fix the cause.
    pub fn explain(&self, error: kube::Error) -> anyhow::Error {
        let status = match error {
            kube::Error::Api(status) => status,
            error => return self.no_answer(anyhow::Error::from(error).root_cause()),
        };
        let server = &self.server;
        let message = status.message.trim();
        match status.code {
            401 => anyhow!("the cluster at {server} refused the login ({message}); log in again"),
            403 if message.contains("exceeded quota") => transient(message),
            403 if message.contains(" cannot ") => {
                anyhow!("{message}; deploy/kubernetes/rbac.yaml grants what gatework needs")
            }
            403 | 422 => anyhow!("the cluster refused: {message}"),
            404 if message.starts_with("namespaces") => {
                anyhow!("the cluster at {server} has no namespace `{}`", self.name)
            }
            _ => transient(format!("the cluster answered: {message}")),
        }
    }

    fn no_answer(&self, cause: impl Display) -> anyhow::Error {
        let server = &self.server;
        transient(format!(
            "no Kubernetes cluster answers at {server} ({cause})"
        ))
    }
}
