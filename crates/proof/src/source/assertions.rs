//! Writes a statement that fails through the same function or macro as an assertion in a test.

use std::sync::LazyLock;

use regex::Regex;
use tree_sitter::Node;

use super::{Language, SourceFile};
use crate::results::pattern;

/// A statement that must fail.
#[derive(Clone, Debug, PartialEq)]
pub struct FailingStatement {
    /// A file that holds this text has all that the statement needs.
    pub needs: String,
    pub text: String,
}

impl SourceFile {
    /// Returns a statement that fails with no library. `tester` names a Go test's `*testing.T`.
    pub(super) fn plain_failure(&self, tester: &str) -> FailingStatement {
        let text = match self.language {
            Language::Python => "assert 1 == 2".into(),
            Language::Rust => "assert_eq!(1, 2)".into(),
            Language::Go => format!("{tester}.Errorf(\"planted\")"),
            Language::JavaScript => "if (true) throw new Error('planted')".into(),
        };
        FailingStatement {
            needs: String::new(),
            text,
        }
    }

    /// Returns None unless the node is an assertion of a known kind.
    pub(super) fn failure_like(&self, node: Node, tester: &str) -> Option<FailingStatement> {
        if node.kind() == "assert_statement" {
            return Some(self.plain_failure(tester));
        }
        let callee = match node.kind() {
            "call" | "call_expression" => self.field_text(node, "function")?,
            "macro_invocation" => self.field_text(node, "macro")?,
            _ => return None,
        };
        let (needs, text) = match self.language {
            Language::Python => (
                &*callee,
                format!("{callee}({})", python_arguments(&callee)?),
            ),
            Language::Rust => ("", format!("{callee}!({})", rust_arguments(&callee)?)),
            Language::Go => (
                &*callee,
                format!("{callee}({})", go_arguments(&callee, tester)?),
            ),
            Language::JavaScript if callee.starts_with("expect(") => {
                ("expect(", self.failing_expectation(node)?)
            }
            Language::JavaScript => (
                &*callee,
                format!("{callee}({})", javascript_arguments(&callee)?),
            ),
        };
        Some(FailingStatement {
            needs: needs.into(),
            text,
        })
    }

    /// Takes a call such as `expect(x).toBe(y)` or `expect(x).to.deep.equal(y)`.
    fn failing_expectation(&self, call: Node) -> Option<String> {
        let mut inner = call.child_by_field_name("function")?;
        let end = inner.end_byte();
        while inner.kind() == "member_expression" {
            inner = inner.child_by_field_name("object")?;
        }
        if self.field_text(inner, "function")? != "expect" {
            return None;
        }
        let matcher = self.slice(inner.end_byte()..end);
        if ["not", "resolves", "rejects"]
            .iter()
            .any(|word| matcher.contains(word))
        {
            return None;
        }
        let (actual, expected) = match matcher.rsplit('.').next()? {
            "toBe" | "toEqual" | "toStrictEqual" | "toBeCloseTo" | "toBeGreaterThan" | "equal"
            | "eql" | "eq" => ("1", "2"),
            "toBeTruthy" => ("0", ""),
            "toBeFalsy" | "toBeNull" | "toBeUndefined" => ("1", ""),
            "toContain" | "toHaveLength" | "include" => ("[1]", "2"),
            "toMatch" | "match" => ("'a'", "/b/"),
            "toThrow" | "toThrowError" | "throw" => ("() => {}", ""),
            _ => return None,
        };
        Some(format!("expect({actual}){matcher}({expected})"))
    }
}

fn python_arguments(callee: &str) -> Option<&'static str> {
    Some(
        match callee
            .strip_prefix("self.assert")
            .or(callee.strip_prefix("pytest."))?
        {
            "Equal" | "Is" | "AlmostEqual" | "Greater" | "GreaterEqual" => "1, 2",
            "NotEqual" | "IsNot" | "Less" => "1, 1",
            "LessEqual" => "2, 1",
            "True" => "False",
            "False" | "IsNone" => "True",
            "IsNotNone" => "None",
            "In" => "1, []",
            "NotIn" => "1, [1]",
            "IsInstance" => "1, str",
            "ListEqual" | "CountEqual" | "SequenceEqual" => "[1], [2]",
            "Regex" => "'a', 'b'",
            "Raises" | "raises" => "ValueError, int",
            _ => return None,
        },
    )
}

fn rust_arguments(name: &str) -> Option<&'static str> {
    Some(match name.rsplit("::").next()? {
        "assert" => "1 == 2",
        "assert_eq" => "1, 2",
        "assert_ne" => "1, 1",
        _ => return None,
    })
}

fn go_arguments(callee: &str, tester: &str) -> Option<String> {
    let (receiver, function) = callee.split_once('.')?;
    if receiver == tester {
        return matches!(function, "Error" | "Errorf" | "Fatal" | "Fatalf")
            .then(|| "\"planted\"".into());
    }
    let arguments = match function {
        "Equal" | "EqualValues" => "1, 2",
        "NotEqual" => "1, 1",
        "True" => "false",
        "False" | "Nil" | "Empty" => "true",
        "Error" | "NotNil" => "nil",
        _ => return None,
    };
    matches!(receiver, "assert" | "require").then(|| format!("{tester}, {arguments}"))
}

fn javascript_arguments(callee: &str) -> Option<&'static str> {
    static ASSERTION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:\w+\.)?assert(?:\.strict)?(?:\.(\w+))?$"));
    let function = match ASSERTION.captures(callee) {
        Some(found) => found.get(1).map_or("ok", |function| function.as_str()),
        None => Some(callee).filter(|name| name.ends_with("Equal"))?,
    };
    Some(match function {
        "equal" | "strictEqual" | "deepEqual" | "deepStrictEqual" => "1, 2",
        "notEqual" | "notStrictEqual" | "notDeepEqual" | "notDeepStrictEqual" => "1, 1",
        "ok" | "isTrue" => "false",
        "isFalse" => "true",
        "match" => "'a', /b/",
        "throws" => "() => {}",
        _ => return None,
    })
}
