//! Keeps what one repository's agents wrote away from the agents of another.

use crate::{MemoryAction, MemoryAuthor, MemoryEntry};

/// The repository whose agents are using the memory.
#[derive(Clone, Debug)]
pub struct RepositoryScope {
    /// The path of its git folder, as its authors have it.
    pub path: String,
    /// A clone or a work tree of the repository has at least one of these too.
    pub marks: Vec<String>,
}

impl RepositoryScope {
    pub(crate) fn includes(&self, entry: &MemoryEntry) -> bool {
        let Some(writer) = entry.confining_writer() else {
            return true;
        };
        // An entry of format version 1 has only the path.
        if entry.repository_marks.is_empty() {
            return self.is_home_of(writer);
        }
        let mut marks = entry.repository_marks.iter();
        marks.any(|mark| self.marks.contains(mark))
    }

    /// Takes out the reasons and the replaced texts that other repositories' agents left in the history.
    pub(crate) fn without_foreign_texts(&self, mut entry: MemoryEntry) -> MemoryEntry {
        for event in &mut entry.history {
            if !event.by.is_person() && !self.is_home_of(&event.by) {
                event.text = None;
            }
        }
        entry
    }

    fn is_home_of(&self, author: &MemoryAuthor) -> bool {
        author.repository.as_ref() == Some(&self.path)
    }
}

impl MemoryEntry {
    /// Returns the agent whose repository the entry stays with, or None if the entry is for all.
    pub(crate) fn confining_writer(&self) -> Option<&MemoryAuthor> {
        if self.is_shared {
            return None;
        }
        let last_writing = self.history.iter().rfind(|event| {
            let is_writing = matches!(event.action, MemoryAction::Asked | MemoryAction::Answered);
            is_writing && !event.by.is_person()
        });
        last_writing.map(|event| &event.by)
    }

    /// Makes the entry one for all repositories, as it now stands.
    pub(crate) fn share(&mut self) {
        self.is_shared |= self.confining_writer().is_some();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tempfile::TempDir;

    use super::*;
    use crate::{Memory, MemoryReply, MemoryRequest, MemoryWithModel, read_records};

    const PROBLEM: &str = "no time zone found with key UTC";

    /// An agent of one repository, or a person.
    struct User {
        memory: MemoryWithModel,
        author: MemoryAuthor,
    }

    async fn person() -> (TempDir, User) {
        let folder = tempfile::tempdir().unwrap();
        let memory = Memory::create(&folder.path().join("memory.db")).await;
        let memory = MemoryWithModel::for_person(Arc::new(memory.unwrap()), None);
        let author = MemoryAuthor::default();
        (folder, User { memory, author })
    }

    impl User {
        fn agent_in(&self, path: &str, mark: &str) -> Self {
            let scope = RepositoryScope {
                path: path.into(),
                marks: vec![mark.into()],
            };
            Self {
                memory: MemoryWithModel {
                    scope: Some(scope),
                    ..self.memory.clone()
                },
                author: MemoryAuthor {
                    agent: Some("coder".into()),
                    repository: Some(path.into()),
                    ..MemoryAuthor::default()
                },
            }
        }

        async fn add(&self, solution: &str) -> String {
            let solution = Some(solution.into());
            let added = self
                .memory
                .add(&self.author, PROBLEM.into(), solution, false);
            added.await.unwrap().0.id
        }

        async fn ask(&self, request: MemoryRequest) -> Result<MemoryReply, String> {
            let reply = self.memory.act(&self.author, request).await;
            reply.map_err(|error| error.to_string())
        }

        async fn refine(&self, id: &str, problem: Option<&str>, solution: Option<&str>) {
            let request = MemoryRequest::Refine {
                id: id.into(),
                problem: problem.map(String::from),
                solution: solution.map(String::from),
            };
            self.ask(request).await.unwrap();
        }

        async fn solutions(&self) -> Vec<String> {
            let hits = self.memory.search(PROBLEM, 10).await.unwrap();
            let mut solutions: Vec<String> =
                hits.into_iter().flat_map(|hit| hit.solution).collect();
            solutions.sort();
            solutions
        }
    }

    #[tokio::test]
    async fn an_agents_entry_is_found_only_by_its_repository_or_a_person() {
        let (_folder, person) = person().await;
        person.agent_in("/one", "first").add("ours").await;
        assert_eq!(
            person.agent_in("/clone", "first").solutions().await,
            ["ours"]
        );
        assert_eq!(person.solutions().await, ["ours"]);
        assert!(
            person
                .agent_in("/two", "second")
                .solutions()
                .await
                .is_empty()
        );
        assert!(
            person
                .agent_in("/one", "second")
                .solutions()
                .await
                .is_empty()
        );
    }

    #[tokio::test]
    async fn another_repository_cannot_have_an_entry_by_its_id() {
        let (_folder, person) = person().await;
        let id = person.agent_in("/one", "first").add("ours").await;
        let other = person.agent_in("/two", "second");
        let reply = other.ask(MemoryRequest::Show { id: id.clone() }).await;
        assert_eq!(reply.unwrap_err(), format!("there is no entry `{id}`"));
    }

    #[tokio::test]
    async fn a_shared_entry_is_for_all() {
        let (_folder, person) = person().await;
        let id = person.agent_in("/one", "first").add("ours").await;
        assert!(person.memory.memory.share(&id).await.unwrap());
        assert_eq!(
            person.agent_in("/two", "second").solutions().await,
            ["ours"]
        );
    }

    #[tokio::test]
    async fn an_agents_new_text_for_a_persons_entry_stays_with_its_repository() {
        let (_folder, person) = person().await;
        let id = person.add("general").await;
        let agent = person.agent_in("/one", "first");
        agent.refine(&id, None, Some("ours")).await;
        assert_eq!(agent.solutions().await, ["general", "ours"]);
        assert_eq!(
            person.agent_in("/two", "second").solutions().await,
            ["general"]
        );
    }

    #[tokio::test]
    async fn a_persons_better_wording_does_not_share_an_agents_solution() {
        let (_folder, person) = person().await;
        let id = person.agent_in("/one", "first").add("ours").await;
        person.refine(&id, Some(&format!("{PROBLEM}!")), None).await;
        assert!(
            person
                .agent_in("/two", "second")
                .solutions()
                .await
                .is_empty()
        );
    }

    #[tokio::test]
    async fn the_reason_for_a_vote_stays_with_its_repository() {
        let (_folder, person) = person().await;
        let id = person.add("general").await;
        let vote = MemoryRequest::Confirm {
            id: id.clone(),
            why: Some("private words".into()),
        };
        person.agent_in("/one", "first").ask(vote).await.unwrap();
        let show = MemoryRequest::Show { id };
        let other = person.agent_in("/two", "second").ask(show.clone()).await;
        assert!(!format!("{:?}", other.unwrap()).contains("private words"));
        assert!(format!("{:?}", person.ask(show).await).contains("private words"));
    }

    #[tokio::test]
    async fn an_import_is_for_all_whoever_wrote_it() {
        let (_folder, exporter) = person().await;
        exporter.agent_in("/one", "first").add("ours").await;
        let line = exporter.memory.memory.page(0).await.unwrap()[0]
            .1
            .exported();
        let (_folder, importer) = person().await;
        let entries = read_records(&line).unwrap();
        importer.memory.memory.import(entries).await.unwrap();
        assert_eq!(
            importer.agent_in("/two", "second").solutions().await,
            ["ours"]
        );
    }

    #[test]
    fn an_entry_of_format_1_stays_with_the_path_that_it_names() {
        let record = r#"{"id": "a", "problem": "p", "solution": "s", "history":
            [{"deed": "answered", "by": {"agent": "coder", "repository": "/one"}, "time": 1}]}"#;
        let entry: MemoryEntry = serde_json::from_str(record).unwrap();
        let scope = |path: &str| RepositoryScope {
            path: path.into(),
            marks: vec!["first".into()],
        };
        assert!(scope("/one").includes(&entry));
        assert!(!scope("/two").includes(&entry));
    }
}
