//! How commands run in a sandbox, and how they end.

use std::time::Duration;

use super::rig::EngineRig;
use crate::End;

pub async fn each_way_for_a_command_to_end_is_told_apart(mut rig: EngineRig) {
    rig.spec().memory = 48 << 20;
    let mut sandbox = rig.start().await;

    let failed = sandbox.run("echo out; echo err >&2; exit 3").await;
    assert_eq!(failed.end, End::Exit(3));
    assert_eq!(failed.output, "out\nerr\n");
    assert_eq!(sandbox.run("kill -9 $$").await.end, End::Exit(137));
    assert_eq!(sandbox.run("no-such-program").await.end, End::Exit(127));

    let stubborn = "trap '' TERM; echo begun; sleep 600";
    let timed_out = sandbox.run_within(stubborn, Duration::from_secs(3)).await;
    assert_eq!(timed_out.end, End::Timeout);
    assert_eq!(timed_out.output, "begun\n");

    let greedy = "head -c 2G /dev/zero | tail";
    assert_eq!(sandbox.run(greedy).await.end, End::OutOfMemory);
    // The earlier kill for memory is not held against a later command.
    assert_eq!(sandbox.run("exit 137").await.end, End::Exit(137));
    sandbox.remove().await;
}

pub async fn too_many_processes_fail(mut rig: EngineRig) {
    rig.spec().pids = 20;
    if rig.is_cluster() {
        assert_eq!(rig.facts().await.unenforced, ["pids"]);
        return;
    }
    let mut sandbox = rig.start().await;
    let few_at_a_time = "for i in $(seq 5); do sleep 0.3 & done; wait; \
                         for i in $(seq 60); do (true &); sleep 0.01; done";
    sandbox.output_of(few_at_a_time).await;
    let all_at_once = "for i in $(seq 60); do sleep 20 & done; wait";
    assert!(matches!(sandbox.run(all_at_once).await.end, End::Exit(1..)));
    sandbox.remove().await;
}

pub async fn only_files_outlast_a_command(rig: EngineRig) {
    let mut sandbox = rig.start().await;
    let leave_things = "echo kept | tee file /tmp/file; setsid sleep 600 & sleep 600 &";
    sandbox.output_of(leave_things).await;
    let look = "cat file /tmp/file; cat /proc/[0-9]*/comm 2>/dev/null | grep -c sleep || :";
    assert_eq!(sandbox.output_of(look).await, "kept\nkept\n0\n");
    sandbox.remove().await;
}

pub async fn long_output_loses_its_middle(rig: EngineRig) {
    let mut sandbox = rig.start().await;
    let flood = "echo first; head -c 50000000 /dev/zero; echo last";
    let output = sandbox.output_of(flood).await;
    assert!(output.starts_with("first\n"));
    assert!(output.contains("49997911 bytes left out"));
    assert!(output.ends_with("last\n"));
    sandbox.remove().await;
}

pub async fn text_reaches_a_command_byte_for_byte(mut rig: EngineRig) {
    let odd = "it's \"$nl\" \\n `x` $(y) $$ e\u{301}\u{308}\t\r\n\n *\n";
    rig.set_variable("ODD", odd);
    let mut sandbox = rig.start().await;
    let print_all = r#"printf '%s|' "$ODD" "$@""#;
    let argv = ["sh", "-c", print_all, "sh", odd, "", "a=b"];
    let result = sandbox.run_argv(&argv, Duration::from_secs(120)).await;
    assert_eq!(result.output, format!("{odd}|{odd}||a=b|"));
    sandbox.remove().await;
}

pub async fn a_command_has_what_tests_expect_of_a_machine(rig: EngineRig) {
    let mut sandbox = rig.start_with(None, "").await;
    let script = "echo $USER; id -un; date +%Z; head -c 70000000 /dev/zero > /dev/shm/block
        wc -c < /dev/shm/block";
    let seen = sandbox.output_of(script).await;
    assert_eq!(seen, "nobody\nnobody\nUTC\n70000000\n");
    sandbox.remove().await;
}
