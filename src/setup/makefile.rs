//! Finds the target of a Makefile that runs the tests.

use super::pattern;
use super::project::Project;

const NAMES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
const TEST_TARGETS: [&str; 4] = ["test", "check", "tests", "unittest"];

pub struct Makefile {
    pub text: String,
}

impl Makefile {
    /// A project with no Makefile gives an empty one.
    pub fn of(project: &Project) -> Self {
        let name = NAMES.into_iter().find(|name| project.has(name));
        Self {
            text: name.map(|name| project.read(name)).unwrap_or_default(),
        }
    }

    pub fn test_target(&self) -> Option<&'static str> {
        TEST_TARGETS
            .into_iter()
            .find(|target| self.rule(target).is_some())
    }

    /// Returns what a target depends on, and its recipe.
    pub fn rule(&self, target: &str) -> Option<Rule<'_>> {
        let target = regex::escape(target);
        let rule = pattern(&format!(
            r"(?m)^(?:[^\s:=#.][^:=#\n]* )?{target}(?: [^:=#\n]*)?::?([^=\n#][^=\n#]*|)(?:#.*)?$((?:\n\t.*)*)"
        ));
        let (_, [needs, recipe]) = rule.captures(&self.text)?.extract();
        Some(Rule {
            needs: needs.trim(),
            recipe,
        })
    }
}

pub struct Rule<'a> {
    pub needs: &'a str,
    pub recipe: &'a str,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_told_from_a_variable_and_from_a_mention() {
        for (text, target) in [
            (".PHONY: test\ntest := 1\nall: test\n", None),
            ("lint check: all # Run them\n\t./run\n", Some("check")),
            ("test: FLAGS=-g\ntest:\n\t./run\n", Some("test")),
            ("test-all:\n\t./run\n", None),
        ] {
            assert_eq!(
                Makefile { text: text.into() }.test_target(),
                target,
                "{text}"
            );
        }
    }
}
