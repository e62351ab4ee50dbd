//! What every engine must do. Each test runs once on each.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::log::Log;
use gatework_core::environment::own_environment;
use gatework_core::pipeline::EngineChoice;
use gatework_git::test_support::Bench;

macro_rules! on_every_engine {
    ($($test:ident),* $(,)?) => {
        on_every_engine!(@engine on_docker, Docker, $($test),*);
        on_every_engine!(@engine on_bubblewrap, Bubblewrap, $($test),*);
        #[cfg(feature = "test-cluster")]
        on_every_engine!(@engine on_kubernetes, Kubernetes, $($test),*);
    };
    (@engine $module:ident, $choice:ident, $($test:ident),*) => {
        mod $module {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                if let Some(rig) = super::Rig::new(super::EngineChoice::$choice).await {
                    super::$test(rig).await;
                }
            })*
        }
    };
}

on_every_engine![
    the_view_is_an_exact_writable_copy_that_nothing_else_has_used,
    it_is_sealed,
    the_network_is_there_only_when_asked_for,
    mounts_are_read_only_and_never_show_what_is_secret,
    a_failure_a_time_out_and_running_out_of_memory_are_told_apart,
    too_many_processes_fail,
    files_outlast_a_command_and_processes_do_not,
    long_output_keeps_its_head_and_tail,
    fetching_follows_no_link_and_keeps_to_its_budget,
    commands_and_variables_arrive_byte_for_byte,
    a_variable_reaches_no_program_that_has_privileges,
    a_layer_keeps_its_files_and_what_is_put_replaces_whatever_is_in_the_way,
];

struct Rig {
    engines: Backends,
    engine: Arc<dyn Backend>,
    request: SandboxRequest,
    bench: Bench,
}

struct Open(Box<dyn Sandbox>);

impl Rig {
    async fn new(choice: EngineChoice) -> Option<Self> {
        let (bench, mut environment) = (Bench::new(), own_environment());
        environment.insert("SECRET".into(), "hunter2".into());
        let spec = SandboxSpec {
            engine: choice,
            ..SandboxSpec::default()
        };
        let is_cluster = choice == EngineChoice::Kubernetes;
        assert!(
            !is_cluster || environment.contains_key("GATEWORK_TEST_CLUSTER"),
            "run scripts/test-kubernetes"
        );
        let engines = Backends::new(
            format!("test-{}", fastrand::u64(..)),
            bench.folder.path().join("scratch"),
        );
        let engine = match engines.choose(&spec, &environment).await {
            Ok(engine) => engine,
            Err(error) => {
                assert!(!is_cluster && !environment.contains_key("CI"), "{error}");
                let line = format!(
                    "SKIPPED {}: {error}\n",
                    std::thread::current().name().unwrap_or_default()
                );
                return std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes())
                    .ok()
                    .and(None);
            }
        };
        let request = SandboxRequest {
            spec: spec.into(),
            context: None,
            variables: Environment::new(),
            environment: environment.into(),
            secret: [].into(),
            store: bench.store.clone(),
            layers: bench.folder.path().join("layers"),
            diff: None,
            task_context: TaskContext::default(),
        };
        Some(Self {
            engines,
            engine,
            request,
            bench,
        })
    }

    fn spec(&mut self) -> &mut SandboxSpec {
        Arc::make_mut(&mut self.request.spec)
    }

    fn is_cluster(&self) -> bool {
        self.request.spec.engine == EngineChoice::Kubernetes
    }

    async fn open(&self, script: &str) -> Open {
        let facts = self.engine.prepare(&self.request, &|_| {}).await.unwrap();
        Open(
            self.engine
                .start(&self.request, &facts, None, self.bench.tree(script))
                .await
                .unwrap(),
        )
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        tokio::task::block_in_place(|| {
            tokio::runtime::Handle::current().block_on(self.engines.settle())
        });
    }
}

impl Open {
    async fn within(&mut self, script: &str, timeout: Duration) -> (End, String) {
        let log = Log::default();
        let mut output = log.output(2000, 100);
        let end = self
            .0
            .run(
                &["sh", "-ec", script].map(String::from),
                timeout,
                &mut output,
            )
            .await
            .unwrap();
        (end, output.finish())
    }

    async fn run(&mut self, script: &str) -> (End, String) {
        self.within(script, Duration::from_secs(120)).await
    }

    async fn ok(&mut self, script: &str) -> String {
        let (end, output) = self.run(script).await;
        assert_eq!(end, End::Exit(0), "{script}: {output}");
        output
    }
}

async fn the_view_is_an_exact_writable_copy_that_nothing_else_has_used(rig: Rig) {
    let long = "n".repeat(200);
    let files = format!(
        r#"mkdir -p d/{long}; printf 'a\r\n\000' > d/{long}/f; echo 'echo ran' > run; chmod +x run; ln -s ./d//{long:.9} l; touch "$(printf '\377')""#
    );
    for _ in 0..2 {
        let mut sandbox = rig.open(&files).await;
        let look = r#"od -An -c d/*/f; ./run; readlink l; test -f "$(printf '\377')"; test ! -x d/*/f; ls -A . | wc -l; find /tmp /dev/shm ~ -mindepth 1"#;
        assert_eq!(
            sandbox.ok(look).await,
            "   a  \\r  \\n  \\0\nran\n./d//nnnnnnnnn\n4\n"
        );
        sandbox.ok("echo x >> run; rm -r d; touch new /tmp/x /dev/shm/x ~/x; mkdir shut; touch shut/x; chmod 0 shut").await;
        sandbox.0.remove().await;
    }
    assert_eq!(
        std::fs::read_dir(rig.bench.folder.path().join("scratch")).map_or(0, Iterator::count),
        0
    );
}

async fn it_is_sealed(mut rig: Rig) {
    rig.spec().env.insert("OWN".into(), "$(a b)".into());
    let mut sandbox = rig.open("").await;
    assert_eq!(
        sandbox.ok("id -u; id -G; id -un").await,
        "65534\n65534\nnobody\n"
    );
    let status = sandbox
        .ok("awk '/^Cap(Prm|Eff|Bnd)|^NoNewPrivs/ { print $2 + 0 }' /proc/self/status")
        .await;
    assert_eq!(status, "0\n0\n0\n1\n");
    assert_eq!(
        sandbox
            .ok(r#"echo "$OWN [$SECRET]" > /dev/stdout; cat"#)
            .await,
        "$(a b) []\n"
    );
    sandbox
        .ok("if cat /proc/*/environ 2>/dev/null | grep -q hunter2; then exit 1; fi")
        .await;
    sandbox
        .ok(&format!(
            "test ! -e {} -a ! -e /etc/shadow -a ! -e /run/docker.sock -a ! -e /home",
            rig.bench.folder.path().display()
        ))
        .await;
    sandbox
        .ok("for folder in / /usr /etc; do if touch $folder/x 2>/dev/null; then exit 1; fi; done")
        .await;
    sandbox.0.remove().await;
}

async fn the_network_is_there_only_when_asked_for(mut rig: Rig) {
    let host = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut sandbox = rig.open("").await;
    let interfaces = "tail -n +2 /proc/net/route | wc -l";
    assert_eq!(sandbox.ok(interfaces).await, "0\n");
    let connect = format!(
        "bash -c ': < /dev/tcp/localhost/{}'",
        host.local_addr().unwrap().port()
    );
    assert!(sandbox.run(&connect).await.1.contains("Connection refused"));
    sandbox.0.remove().await;
    rig.spec().network = true;
    let mut sandbox = rig.open("").await;
    assert_ne!(sandbox.ok(interfaces).await, "0\n");
    sandbox.0.remove().await;
}

async fn mounts_are_read_only_and_never_show_what_is_secret(mut rig: Rig) {
    let shared = rig.bench.folder.path().join("shared, with: odd name");
    std::fs::create_dir_all(shared.join("repo")).unwrap();
    std::fs::set_permissions(&shared, PermissionsExt::from_mode(0o777)).unwrap();
    ["data", "repo/private"]
        .iter()
        .for_each(|file| std::fs::write(shared.join(file), "x").unwrap());
    rig.spec().mounts.push(shared.display().to_string());
    if rig.is_cluster() {
        let refusal = rig
            .engines
            .choose(&rig.request.spec, &rig.request.environment)
            .await
            .err();
        return assert!(refusal.unwrap().to_string().contains("can't `mount`"));
    }
    rig.request.secret = [shared.join("repo")].into();
    let mut sandbox = rig.open("").await;
    assert_eq!(
        sandbox
            .ok(&format!(
                "cd '{}'; find . -type f; touch new 2>/dev/null || echo refused",
                shared.display()
            ))
            .await,
        "./data\nrefused\n"
    );
    sandbox.0.remove().await;

    rig.spec().mounts = vec!["/no/such/folder".into()];
    let facts = rig.engine.prepare(&rig.request, &|_| {}).await.unwrap();
    assert_eq!(facts.unhashed_mounts, ["/no/such/folder"]);
    let error = rig
        .engine
        .start(&rig.request, &facts, None, rig.bench.objects.empty_tree())
        .await
        .err()
        .unwrap();
    assert!(error.to_string().contains("can't mount /no/such/folder"));
}

async fn a_failure_a_time_out_and_running_out_of_memory_are_told_apart(mut rig: Rig) {
    rig.spec().memory = 48 << 20;
    let mut sandbox = rig.open("").await;
    assert_eq!(
        sandbox.run("echo out; echo err >&2; exit 3").await,
        (End::Exit(3), "out\nerr\n".into())
    );
    assert_eq!(sandbox.run("kill -9 $$").await.0, End::Exit(137));
    assert_eq!(sandbox.run("no-such-program").await.0, End::Exit(127));
    let stubborn = "trap '' TERM; echo begun; sleep 600";
    assert_eq!(
        sandbox.within(stubborn, Duration::from_secs(3)).await,
        (End::Timeout, "begun\n".into())
    );
    assert_eq!(
        sandbox.run("head -c 2G /dev/zero | tail").await.0,
        End::OutOfMemory
    );
    assert_eq!(sandbox.run("exit 137").await.0, End::Exit(137));
    sandbox.0.remove().await;
}

async fn too_many_processes_fail(mut rig: Rig) {
    rig.spec().pids = 20;
    if rig.is_cluster() {
        return assert_eq!(
            rig.engine
                .prepare(&rig.request, &|_| {})
                .await
                .unwrap()
                .unenforced,
            ["pids"]
        );
    }
    let mut sandbox = rig.open("").await;
    sandbox.ok("for i in $(seq 5); do sleep 0.3 & done; wait; for i in $(seq 60); do (true &); sleep 0.01; done").await;
    assert!(matches!(
        sandbox
            .run("for i in $(seq 60); do sleep 20 & done; wait")
            .await
            .0,
        End::Exit(1..)
    ));
    sandbox.0.remove().await;
}

async fn files_outlast_a_command_and_processes_do_not(rig: Rig) {
    let mut sandbox = rig.open("").await;
    sandbox
        .ok("echo kept | tee file /tmp/file; setsid sleep 600 & sleep 600 &")
        .await;
    assert_eq!(
        sandbox
            .ok("cat file /tmp/file; cat /proc/[0-9]*/comm 2>/dev/null | grep -c sleep || :")
            .await,
        "kept\nkept\n0\n"
    );
    sandbox.0.remove().await;
}

async fn long_output_keeps_its_head_and_tail(rig: Rig) {
    let mut sandbox = rig.open("").await;
    let output = sandbox
        .ok("echo first; head -c 50000000 /dev/zero; echo last")
        .await;
    assert!(
        output.starts_with("first\n")
            && output.ends_with("last\n")
            && output.contains("49997911 bytes left out")
    );
    sandbox.0.remove().await;
}

async fn fetching_follows_no_link_and_keeps_to_its_budget(rig: Rig) {
    let mut sandbox = rig.open("").await;
    sandbox.ok("mkdir -p r/s; echo one > r/s/a; seq 99 > r/big; touch r/unwanted; ln -s /etc/passwd r/link; mkfifo r/fifo").await;
    let mut fetch = async |path: &str| {
        let found = sandbox
            .0
            .fetch(path, Arc::new(|path| !path.ends_with(b"unwanted")), 10)
            .await
            .unwrap();
        BTreeMap::from_iter(
            found
                .into_iter()
                .map(|file| (String::from_utf8(file.path).unwrap(), file.content)),
        )
    };
    let one = || ("r/s/a".to_string(), Content::Bytes(b"one\n".into()));
    let others = [
        ("r/big", Content::OverBudget),
        ("r/link", Content::NotAFile),
        ("r/fifo", Content::NotAFile),
    ];
    let all = BTreeMap::from_iter(
        others
            .map(|(path, content)| (path.to_string(), content))
            .into_iter()
            .chain([one()]),
    );
    assert_eq!(fetch("r").await, all);
    assert_eq!(fetch("").await, all);
    assert_eq!(fetch("r/s/a").await, [one()].into());
    assert_eq!(
        fetch("r/link").await,
        [("r/link".into(), Content::NotAFile)].into()
    );
    assert!(fetch("gone").await.is_empty() && fetch("r/big/below").await.is_empty());
    sandbox.0.remove().await;
}

async fn commands_and_variables_arrive_byte_for_byte(mut rig: Rig) {
    let odd = "it's \"$nl\" \\n `x` $(y) $$ e\u{301}\u{308}\t\r\n\n *\n";
    rig.request.variables.insert("ODD".into(), odd.into());
    let mut sandbox = rig.open("").await;
    let log = Log::default();
    let mut output = log.output(2000, 0);
    let argv = [
        "sh",
        "-c",
        r#"printf '%s|' "$ODD" "$@""#,
        "sh",
        odd,
        "",
        "a=b",
    ]
    .map(String::from);
    sandbox
        .0
        .run(&argv, Duration::from_secs(120), &mut output)
        .await
        .unwrap();
    assert_eq!(output.finish(), format!("{odd}|{odd}||a=b|"));
    sandbox.0.remove().await;
}

async fn a_variable_reaches_no_program_that_has_privileges(mut rig: Rig) {
    // Each program that gets these writes a file, which names it and belongs to its user.
    rig.request
        .variables
        .insert("LD_DEBUG".into(), "files".into());
    rig.request
        .variables
        .insert("LD_DEBUG_OUTPUT".into(), "/tmp/loaded".into());
    let mut sandbox = rig.open("").await;
    let look = "stat -c %u /tmp/loaded.* | sort -u; grep -lE 'bwrap|setpriv' /tmp/loaded.* || :";
    assert_eq!(sandbox.ok(look).await, "65534\n");
    sandbox.0.remove().await;
}

async fn a_layer_keeps_its_files_and_what_is_put_replaces_whatever_is_in_the_way(mut rig: Rig) {
    rig.request.task_context.makes_layer = true;
    let mut sandbox = rig.open("").await;
    sandbox.ok("mkdir -p folder/full ~/shut; touch -d @1000 old file folder/full/x ~/shut/x; chmod 555 ~/shut; ln -s ~ link; ln -s old same").await;
    std::fs::create_dir_all(&rig.request.layers).unwrap();
    sandbox.0.keep("kept").await.unwrap();
    sandbox.0.remove().await;

    rig.request.task_context.makes_layer = false;
    let (facts, empty) = (
        rig.engine.prepare(&rig.request, &|_| {}).await.unwrap(),
        rig.bench.objects.empty_tree(),
    );
    assert!(rig.engine.has_layer(&rig.request, "kept").await.unwrap());
    let mut sandbox = Open(
        rig.engine
            .start(&rig.request, &facts, Some("kept"), empty)
            .await
            .unwrap(),
    );
    let files = rig
        .bench
        .tree("mkdir file link; echo 1 | tee folder same file/a link/a");
    sandbox.0.put(files).await.unwrap();
    let look = "stat -c %Y:%s old ~/shut/x; cat folder same file/a link/a; test ! -L link -a ! -e ~/a -a same -nt old";
    let seen = sandbox.ok(look).await;
    sandbox.0.remove().await;
    if facts.engine == "docker" {
        let docker = super::Endpoint::find(&rig.request.environment).unwrap();
        rig.engines
            .remove_layer("kept", false, docker)
            .await
            .unwrap();
    }
    assert_eq!(seen, "1000:0\n1000:0\n1\n1\n1\n1\n");
}
