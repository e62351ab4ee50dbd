//! Connects a conformance test to its engine, and runs scripts in that engine's sandboxes.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gatework_core::environment::{Environment, own_environment};
use gatework_core::pipeline::{EngineChoice, SandboxSpec};
use gatework_core::record::SandboxFacts;
use gatework_git::test_support::Bench;

use crate::log::Log;
use crate::shell::words;
use crate::{Backend, Backends, End, Sandbox, SandboxRequest, TaskContext};

const TIMEOUT: Duration = Duration::from_secs(120);

pub struct EngineRig {
    pub backends: Backends,
    pub backend: Arc<dyn Backend>,
    /// The submitter's environment in it has `SECRET=hunter2`.
    pub request: SandboxRequest,
    pub bench: Bench,
}

impl EngineRig {
    /// A local engine that is missing is skipped, except in CI.
    pub async fn connect_or_skip(engine: EngineChoice) -> Option<Self> {
        let bench = Bench::new();
        let mut environment = own_environment();
        environment.insert("SECRET".into(), "hunter2".into());
        let spec = SandboxSpec {
            engine,
            ..SandboxSpec::default()
        };
        let is_cluster = engine == EngineChoice::Kubernetes;
        assert!(
            !is_cluster || environment.contains_key("GATEWORK_TEST_CLUSTER"),
            "run scripts/test-kubernetes"
        );
        let label = format!("test-{}", fastrand::u64(..));
        let backends = Backends::new(&label, &label, bench.folder.path().join("scratch"));
        let backend = match backends.choose(&spec, &environment).await {
            Ok(backend) => backend,
            Err(error) => {
                assert!(!is_cluster && !environment.contains_key("CI"), "{error}");
                report_skip(&error);
                return None;
            }
        };
        let request = SandboxRequest {
            spec: spec.into(),
            context: None,
            variables: Environment::new(),
            environment: environment.into(),
            secret: Arc::default(),
            recipe_mounts: Vec::new(),
            store: bench.store.clone(),
            layers: bench.folder.path().join("layers"),
            diff: None,
            task_context: TaskContext::default(),
        };
        Some(Self {
            backends,
            backend,
            request,
            bench,
        })
    }

    /// The test's own temporary folder.
    pub fn folder(&self) -> &Path {
        self.bench.folder.path()
    }

    pub fn spec(&mut self) -> &mut SandboxSpec {
        Arc::make_mut(&mut self.request.spec)
    }

    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.request.variables.insert(name.into(), value.into());
    }

    pub fn is_cluster(&self) -> bool {
        self.request.spec.engine == EngineChoice::Kubernetes
    }

    pub async fn facts(&self) -> SandboxFacts {
        self.backend.prepare(&self.request, &|_| {}).await.unwrap()
    }

    /// Starts a sandbox with an empty view.
    pub async fn start(&self) -> ScriptedSandbox {
        self.start_with(None, "").await
    }

    /// Starts a sandbox whose view has the files that a script makes.
    pub async fn start_with(&self, layer: Option<&str>, view_script: &str) -> ScriptedSandbox {
        let facts = self.facts().await;
        let view = self.bench.tree(view_script);
        let started = self.backend.start(&self.request, &facts, layer, view).await;
        ScriptedSandbox {
            inner: started.unwrap(),
        }
    }
}

impl Drop for EngineRig {
    fn drop(&mut self) {
        let runtime = tokio::runtime::Handle::current();
        tokio::task::block_in_place(|| runtime.block_on(self.backends.shut_down()));
    }
}

/// This writes to the real standard error, since the harness hides what a passing test prints.
fn report_skip(error: &anyhow::Error) {
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {error}\n", thread.name().unwrap_or_default());
    let _ = std::io::stderr().write_all(line.as_bytes());
}

pub struct ScriptedSandbox {
    pub inner: Box<dyn Sandbox>,
}

pub struct ScriptResult {
    pub end: End,
    pub output: String,
}

impl ScriptedSandbox {
    /// Returns the output of a script that must succeed.
    pub async fn output_of(&mut self, script: &str) -> String {
        let result = self.run(script).await;
        assert_eq!(result.end, End::Exit(0), "{script}: {}", result.output);
        result.output
    }

    pub async fn run(&mut self, script: &str) -> ScriptResult {
        self.run_within(script, TIMEOUT).await
    }

    pub async fn run_within(&mut self, script: &str, timeout: Duration) -> ScriptResult {
        self.run_argv(&["sh", "-ec", script], timeout).await
    }

    /// Keeps the first 2000 and the last 100 bytes of the output.
    pub async fn run_argv(&mut self, argv: &[&str], timeout: Duration) -> ScriptResult {
        let log = Log::default();
        let mut output = log.output(2000, 100);
        let end = self.inner.run(&words(argv), timeout, &mut output).await;
        ScriptResult {
            end: end.unwrap(),
            output: output.finish(),
        }
    }

    pub async fn remove(self) {
        self.inner.remove().await;
    }
}
