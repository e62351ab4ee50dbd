//! How files get into a sandbox, and out of it.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use super::rig::{EngineRig, ScriptedSandbox};
use crate::{Content, Endpoint};

pub async fn every_sandbox_starts_with_an_exact_copy_of_the_view(rig: EngineRig) {
    let long = "n".repeat(200);
    let view = format!(
        r#"mkdir -p d/{long}; printf 'a\r\n\000' > d/{long}/f
        echo 'echo ran' > run; chmod +x run
        ln -s ./d//{long:.9} l
        touch "$(printf '\377')""#
    );
    let look = r#"od -An -c d/*/f; ./run; readlink l
        test -f "$(printf '\377')"; test ! -x d/*/f
        ls -A . | wc -l; find /tmp /dev/shm ~ -mindepth 1"#;
    let change_everything = "echo x >> run; rm -r d; touch new /tmp/x /dev/shm/x ~/x
        mkdir shut; touch shut/x; chmod 0 shut";
    // The second sandbox must see nothing of what the first one did.
    for _ in 0..2 {
        let mut sandbox = rig.start_with(None, &view).await;
        let seen = sandbox.output_of(look).await;
        assert_eq!(seen, "   a  \\r  \\n  \\0\nran\n./d//nnnnnnnnn\n4\n");
        sandbox.output_of(change_everything).await;
        sandbox.remove().await;
    }
    let leftovers = fs::read_dir(rig.folder().join("scratch")).map_or(0, Iterator::count);
    assert_eq!(leftovers, 0);
}

pub async fn fetching_reads_only_regular_files_within_the_budget(rig: EngineRig) {
    let mut sandbox = rig.start().await;
    let files = "mkdir -p r/s; echo one > r/s/a; seq 99 > r/big; touch r/unwanted
        ln -s /etc/passwd r/link; mkfifo r/fifo";
    sandbox.output_of(files).await;

    let small_file = || ("r/s/a".to_string(), Content::Bytes(b"one\n".into()));
    let link = || ("r/link".to_string(), Content::NotAFile);
    let all = BTreeMap::from([
        small_file(),
        link(),
        ("r/big".into(), Content::OverBudget),
        ("r/fifo".into(), Content::NotAFile),
    ]);
    assert_eq!(fetch(&mut sandbox, "r").await, all);
    assert_eq!(fetch(&mut sandbox, "").await, all);
    assert_eq!(fetch(&mut sandbox, "r/s/a").await, [small_file()].into());
    assert_eq!(fetch(&mut sandbox, "r/link").await, [link()].into());
    assert!(fetch(&mut sandbox, "gone").await.is_empty());
    assert!(fetch(&mut sandbox, "r/big/below").await.is_empty());
    sandbox.remove().await;
}

/// Fetches all but the file `unwanted`, with a budget of 10 bytes.
async fn fetch(sandbox: &mut ScriptedSandbox, path: &str) -> BTreeMap<String, Content> {
    let wanted = Arc::new(|path: &[u8]| !path.ends_with(b"unwanted"));
    let files = sandbox.inner.fetch(path, wanted, 10).await.unwrap();
    files
        .into_iter()
        .map(|file| (String::from_utf8(file.path).unwrap(), file.content))
        .collect()
}

pub async fn a_new_view_can_be_put_over_a_saved_layer(mut rig: EngineRig) {
    rig.request.task_context.makes_layer = true;
    let mut sandbox = rig.start().await;
    let layer =
        "mkdir -p folder/full back ~/shut; touch -d @1000 old file folder/full/x back/x ~/shut/x
        chmod 555 ~/shut; ln -s ~ link; ln -s old same";
    sandbox.output_of(layer).await;
    if rig.backend.name() == "bubblewrap" {
        // A layer of this size is not copied, but lies below an overlay.
        sandbox.output_of("truncate -s 32M large").await;
    }
    fs::create_dir_all(&rig.request.layers).unwrap();
    sandbox.inner.keep("kept").await.unwrap();
    sandbox.remove().await;

    rig.request.task_context.makes_layer = false;
    assert!(rig.backend.has_layer(&rig.request, "kept").await.unwrap());
    let mut sandbox = rig.start_with(Some("kept"), "").await;
    sandbox.output_of("rm -r back").await;
    // Each of these paths has something of another kind in its way, or was removed.
    let view = "mkdir file link back; echo 1 | tee folder same file/a link/a back/a";
    sandbox.inner.put(rig.bench.tree(view)).await.unwrap();
    let look = "stat -c %Y:%s old ~/shut/x; cat folder same file/a link/a
        test ! -L link -a ! -e ~/a -a same -nt old; ls back; echo changed | tee old > ~/new";
    let seen = sandbox.output_of(look).await;
    sandbox.remove().await;
    let mut sandbox = rig.start_with(Some("kept"), "").await;
    let seen_by_next = sandbox.output_of("cat old; ls ~; ls back").await;
    sandbox.remove().await;

    if rig.facts().await.engine == "docker" {
        let endpoint = Endpoint::find(&rig.request.environment).unwrap();
        let removed = rig.backends.remove_layer("kept", false, endpoint).await;
        removed.unwrap();
    }
    assert_eq!(seen, "1000:0\n1000:0\n1\n1\n1\n1\na\n");
    assert_eq!(seen_by_next, "shut\nx\n");
}

pub async fn a_git_folder_is_put_over_whatever_a_command_has_left(rig: EngineRig) {
    let source = rig.folder().join("git");
    let outside = rig.folder().join("outside");
    fs::create_dir_all(source.join("refs")).unwrap();
    fs::write(source.join("refs/main"), "1").unwrap();
    fs::write(&outside, "").unwrap();
    let mut sandbox = rig.start().await;
    sandbox.inner.put_git_folder(&source).await.unwrap();
    // Git refuses a repository that belongs to another user.
    let look = format!(
        "cat .git/refs/main; test -O . -a -O .git -a -w .git/refs/main; ln -sf {} .git/refs/main",
        outside.display()
    );
    assert_eq!(sandbox.output_of(&look).await, "1");
    fs::write(source.join("refs/main"), "2").unwrap();
    sandbox.inner.put_git_folder(&source).await.unwrap();
    assert_eq!(sandbox.output_of("cat .git/refs/main").await, "2");
    sandbox.remove().await;
    assert_eq!(fs::read_to_string(outside).unwrap(), "");
}
