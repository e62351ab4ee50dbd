//! Drafts the contract of a Go module.

use super::{ContractDraft, texts, with_arguments};
use crate::setup::ci::kept_options;
use crate::setup::project::Project;

pub fn draft(project: &Project) -> ContractDraft {
    let modules = "**/go.{mod,sum,work,work.sum}";
    let mut draft = ContractDraft {
        intent: "Every package builds, and its tests pass.",
        approval: texts(&[modules, "**/main_test.go"]),
        tools: vec!["go"],
        env: vec![
            ("GOPATH", "/gatework/home/go".into()),
            ("GOFLAGS", "-modcacherw".into()),
        ],
        ..ContractDraft::default()
    };
    if !project.has("vendor/modules.txt") {
        draft.prepare_inputs = texts(&[modules]);
        draft.prepare = texts(&["go mod download"]);
    }
    let runs = project
        .ci_commands()
        .filter(|words| words.starts_with(&texts(&["go", "test"])));
    let options = runs.map(|words| kept_options(words, &["-tags=", "-short", "-vet="]));
    let options = options.min_by_key(Vec::len).unwrap_or_default();
    let test = with_arguments("go test -count=1", &options);
    draft.warm = Some(format!("{test} -run '^$' ./..."));
    draft.add_check("tests", format!("{test} ./..."));
    draft
}
