//! A gate's services: sidecars, which share its localhost.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::time::Instant;

use super::manifest::service_container;
use super::pod::Pod;
use super::status::Phase;
use crate::{SandboxRequest, TransientError};

pub fn ended(request: &SandboxRequest, number: usize, how: &str) -> anyhow::Error {
    let Some((name, service)) = request.spec.services.iter().nth(number) else {
        return anyhow!("a sidecar ended: {how}");
    };
    let hint = match service.user {
        Some(_) => "",
        None => "; no container is root here, so it may need the `user` that its image is made for",
    };
    anyhow!("the service `{name}` isn't ready: {how}{hint}")
}

pub async fn until_ready(pod: &Pod, request: &SandboxRequest) -> Result<()> {
    for (number, (name, service)) in request.spec.services.iter().enumerate() {
        let Some(ready) = &service.ready else {
            continue;
        };
        let (container, argv) = (service_container(number), ready.argv());
        let (argv, deadline) = (
            Vec::from_iter(argv.iter().map(String::as_str)),
            Instant::now() + service.timeout,
        );
        loop {
            let (mut output, mut errors) = (tokio::io::sink(), tokio::io::sink());
            let ran = pod.exec(&container, &argv, None, &mut output, &mut errors);
            if let Ok(Ok(0)) = tokio::time::timeout_at(deadline, ran).await {
                break;
            }
            match &pod.seen.borrow().phase {
                Phase::ServiceEnded(number, how) => return Err(ended(request, *number, how)),
                Phase::Lost(why) => return Err(TransientError(why.clone()).into()),
                _ if Instant::now() < deadline => {}
                _ => bail!(
                    "the service `{name}` isn't ready: `{ready}` didn't pass within {}",
                    humantime::format_duration(service.timeout)
                ),
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
    Ok(())
}
