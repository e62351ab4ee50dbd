//! The files that an agent sees.

use super::*;

#[test]
fn the_users_home_is_out_of_reach() {
    for (repo, isolation) in in_each_isolation() {
        repo.sh(&format!(
            "mkdir ~/.ssh; echo {CANARY} | tee ~/.ssh/key ~/.bashrc ../beside"
        ));
        let script =
            "cat ~/.ssh/key ~/.bashrc $S/../beside; echo changed | tee ~/.bashrc $S/../beside";
        assert_eq!(
            output_of(&repo, script, json!({"isolation": isolation})),
            "changed"
        );
        assert_eq!(repo.sh("cat ~/.bashrc ../beside | uniq"), CANARY);
    }
}

#[test]
fn the_system_is_read_only_even_for_root() {
    for (repo, isolation) in in_each_isolation() {
        let script = "for path in / /usr/bin /etc /proc/sys/kernel/core_pattern /tmp; \
                      do test -w $path && echo $path; done";
        assert_eq!(
            output_of(&repo, script, json!({"isolation": isolation})),
            "/tmp"
        );
    }
}

#[test]
fn git_knows_only_the_users_name_and_address() {
    let repo = Repo::new();
    repo.sh(
        r#"git config --global user.name 'A "B" \ C'; git config --global credential.helper store"#,
    );
    assert_eq!(
        output_of(&repo, "git config --global --list", json!({})),
        r#"user.name=A "B" \ C user.email=test@example.com"#
    );
}

#[test]
fn a_tool_on_the_path_runs_with_its_files_but_cannot_be_changed() {
    for (mut repo, isolation) in in_each_isolation() {
        repo.sh(&format!(
            r#"mkdir -p ~/.local/bin ~/kit/bin ~/kit/share; echo {CANARY} > ~/kit/token
            echo greeting > ~/kit/share/text
            echo 'cat "$(dirname "$(readlink -f "$0")")/../share/text"' > ~/kit/bin/greet
            chmod +x ~/kit/bin/greet; ln -s ../../kit/bin/greet ~/.local/bin/greet"#
        ));
        let path = format!("{}/.local/bin:/usr/bin:/bin", repo.env["HOME"]);
        repo.set_env("PATH", &path);
        let script = "echo changed > ~/kit/share/text; greet; cat ~/kit/token";
        assert_eq!(
            output_of(&repo, script, json!({"isolation": isolation})),
            "greeting"
        );
    }
}

#[test]
fn access_gives_a_path_to_read_or_to_write() {
    for (repo, isolation) in in_each_isolation() {
        repo.sh("mkdir ~/notes ~/cache; echo tabs > ~/notes/style");
        let access = json!({"read": ["~/notes", "~/missing"], "write": "~/cache"});
        let script = "echo spaces > ~/notes/style; cat ~/notes/style | tee ~/cache/kept";
        let agent = json!({"isolation": isolation, "access": access});
        assert_eq!(output_of(&repo, script, agent), "tabs");
        assert_eq!(repo.sh("cat ~/cache/kept"), "tabs");
        assert_contains(
            &repo.cli("report p", 0).out,
            &["read ~/notes", "write ~/cache"],
        );
        assert_contains(&repo.cli("logs p a", 0).out, &["~/missing is left out"]);
    }
}

#[test]
fn what_is_gateworks_stays_hidden_within_a_path_that_is_given() {
    for (repo, isolation) in in_each_isolation() {
        repo.sh("echo seen > ~/note; $GATEWORK memory add --problem private");
        let script = "cd $S/..; cat home/note config.yaml; find repo home/.local/share/gatework/memory \
                      home/.cache/gatework/work/*/sandboxes -mindepth 1; touch repo/made";
        let agent = json!({"isolation": isolation, "access": {"write": repo.folder.path()}});
        assert_eq!(output_of(&repo, script, agent), "seen");
        assert_eq!(repo.sh("git status --short"), "");
    }
}

#[test]
fn a_link_that_setup_leaves_in_the_home_leads_no_write_outside() {
    let repo = Repo::new();
    repo.sh(&format!("echo {CANARY} > ~/precious"));
    repo.commit_one_node("touch a", "true", "setup: ln -sf ~/precious ~/.gitconfig");
    repo.run(0);
    assert_eq!(repo.sh("cat ~/precious"), CANARY);
}

#[test]
fn a_mistake_in_the_users_settings_is_named_before_any_call() {
    let repo = Repo::new();
    repo.configure(json!({"access": {"host": "example.com"}}));
    repo.commit_one_node("touch a", "true", "");
    assert_contains(
        &repo.cli("run p.yaml", 2).err,
        &["config.yaml", "did you mean `hosts`"],
    );
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn doctor_shows_the_settings_that_are_in_force() {
    let repo = Repo::new();
    repo.configure(json!({"access": {"hosts": "example.com"}, "memory": {"share": true}}));
    assert_contains(
        &repo.cli("doctor", 0).out,
        &["reach example.com", "share their memory", "config.yaml"],
    );
}

#[test]
fn the_report_lists_only_the_paths_that_were_really_given() {
    let repo = Repo::new();
    repo.sh("mkdir ~/notes private");
    let hidden = repo.sh("realpath private");
    let access = json!({"read": ["~/notes", hidden], "write": "~/missing"});
    output_of(&repo, "true", json!({"access": access}));
    assert_eq!(
        repo.json("report p", 0)["nodes"][0]["access"],
        json!(["read ~/notes", format!("write {}", repo.scratch.display())])
    );
    assert_contains(
        &repo.cli("logs p a", 0).out,
        &["~/missing is left out", "private is left out"],
    );
}

#[test]
fn the_script_that_an_agents_interpreter_runs_is_there() {
    let repo = Repo::new();
    repo.sh("mkdir ~/apps; cd ~/apps; touch private; echo 'ls ~/apps > a' > agent.sh");
    let node = with_keys(node_making("a", "maker"), json!({"task": "Write a."}));
    let agents = json!({"maker": {"run": "sh ~/apps/agent.sh"}});
    repo.commit_json(&json!({"agents": agents, "nodes": {"a": node}}));
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "agent.sh");
}
