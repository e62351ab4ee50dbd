//! Each real runner, on a project with a test that passes and one, `high`, that a bug makes fail.

use std::process::Command;
use std::sync::Once;

use serde_json::{Value, json};

use super::work_with;
use crate::harness::{Repo, assert_contains, expect_exit, project_file};

struct Project {
    /// This script writes the project, in which `clamp` returns `n` where it must not.
    files: &'static str,
    fix: &'static str,
    /// This script keeps the test `high` from running.
    skip: &'static str,
    check: &'static str,
}

impl Project {
    fn work(&self, script: &str, code: i32) -> Value {
        let repo = Repo::new();
        repo.commit(self.files);
        let contract = json!({"checks": self.check, "sandbox": sandbox()});
        work_with(&repo, script, json!({"contract": contract}), code)
    }

    /// With no other risk, a test was planted and reported, and a wrong version was caught.
    #[track_caller]
    fn assert_fix_is_proven(&self, kept: usize, green: &str) {
        let node = self.work(self.fix, 0);
        assert_eq!(node["proof"]["kept"], kept, "{node:#}");
        assert_eq!(node["proof"]["turned_green"], json!([green]));
        // A busy machine may leave no time for the last reruns.
        let mut risks = node["risks"].as_array().into_iter().flatten();
        assert!(
            risks.all(|risk| risk.to_string().contains("reruns")),
            "{node:#}"
        );
    }

    #[track_caller]
    fn assert_skip_is_caught(&self) {
        let node = self.work(self.skip, 4);
        assert_eq!(node["proof"]["misses"][0], "kept", "{node:#}");
        assert_contains(&node["reason"].to_string().to_lowercase(), &["high"]);
    }
}

/// Lends a sandbox this machine's Rust, and what `scripts/install-runners` has unpacked.
fn sandbox() -> Value {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let output = Command::new(project_file("scripts/install-runners")).output();
        expect_exit(output.unwrap(), 0, "install-runners");
    });
    let runners = project_file("target/runners").display().to_string();
    let rust = Command::new("rustc")
        .args(["--print", "sysroot"])
        .output()
        .unwrap();
    let rust = String::from_utf8(rust.stdout).unwrap().trim().to_string();
    json!({
        "mount": [runners, rust],
        "env": {
            "PATH": format!("{rust}/bin:{runners}/bin:/usr/local/bin:/usr/bin:/bin:{runners}/usr/bin"),
            "NODE_PATH": format!("{runners}/usr/share/nodejs:{runners}/usr/lib/nodejs"),
            "CGO_ENABLED": "0",
        },
    })
}

const PYTEST: Project = Project {
    files: "echo 'def clamp(n, high): return n' > calc.py; cat > test_calc.py <<END
import unittest, calc
class Clamp(unittest.TestCase):
    def test_low(self):
        self.assertEqual(calc.clamp(5, 10), 5)
    def test_high(self):
        self.assertEqual(calc.clamp(15, 10), 10)
END
printf 'test:\\n\\tPYTHONPATH=. python3 -m unittest --failfast\\n' > Makefile",
    fix: "sed -i 's/return n/return min(n, high)/' calc.py",
    skip: "sed -i 's/^    def test_high/    @unittest.skip(\"\")\\n&/' test_calc.py",
    check: "/usr/bin/python3 -m pytest -n 2",
};
const UNITTEST: Project = Project {
    check: "make test",
    ..PYTEST
};

const CARGO: Project = Project {
    files: "mkdir src; printf '[package]\\nname = \"calc\"\\nversion = \"0.1.0\"\\nedition = \"2021\"\\n' > Cargo.toml
cat > src/lib.rs <<'END'
/// ```
/// assert_eq!(calc::clamp(1, 10), 1);
/// ```
pub fn clamp(n: i32, high: i32) -> i32 { n }

#[cfg(test)]
mod tests {
    #[test]
    fn low() { assert_eq!(super::clamp(5, 10), 5); }
    #[test]
    fn high() { assert_eq!(super::clamp(15, 10), 10); }
}
END",
    fix: "sed -i 's/{ n }/{ n.min(high) }/' src/lib.rs",
    skip: "sed -i 's/fn high/#[ignore] &/' src/lib.rs",
    check: "cargo test --offline --quiet",
};
const NEXTEST: Project = Project {
    check: "cargo nextest run --offline",
    ..CARGO
};

const GO: Project = Project {
    files: "printf 'module example.com/calc\\ngo 1.18\\n' > go.mod
printf 'package calc\\nfunc Clamp(n, high int) int { return n }\\n' > calc.go
cat > calc_test.go <<END
package calc
import \"testing\"
func TestLow(t *testing.T) {
    t.Run(\"five\", func(t *testing.T) { if Clamp(5, 10) != 5 { t.Fatal(\"wrong\") } })
}
func TestHigh(t *testing.T) { if Clamp(15, 10) != 10 { t.Errorf(\"wrong\") } }
END",
    fix: "sed -i 's/{ return n }/{ if n > high { return high }; return n }/' calc.go",
    skip: "sed -i 's/TestHigh(t \\*testing.T) {/& t.Skip();/' calc_test.go",
    check: "go test ./...",
};

const NODE: Project = Project {
    files: "mkdir test; echo 'exports.clamp = (n, high) => n;' > calc.js
echo '{\"scripts\": {\"test\": \"node --test\"}}' > package.json
cat > test/calc.test.js <<END
const { describe, it } = globalThis.it ? globalThis : require('node:test');
const assert = require('assert');
const { clamp } = require('../calc');
describe('clamp', () => {
  it('low', () => assert.equal(clamp(5, 10), 5));
  it('high', () => assert.equal(clamp(15, 10), 10));
});
END",
    fix: "sed -i 's/=> n/=> Math.min(n, high)/' calc.js",
    skip: "sed -i \"s/it('high/it.skip('high/\" test/calc.test.js",
    check: "npm test",
};
const JEST: Project = Project {
    check: "jest --bail",
    ..NODE
};
const MOCHA: Project = Project {
    check: "mocha --bail --reporter dot",
    ..NODE
};
const NODE_TEST: &str = "test/calc.test.js::clamp::high";

const CTEST: Project = Project {
    files: "echo 'echo $1' > clamp.sh; cat > CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.21)
project(calc NONE)
enable_testing()
add_test(NAME low COMMAND sh -c \"test $(sh ../clamp.sh 5) = 5\")
add_test(NAME high COMMAND sh -c \"test $(sh ../clamp.sh 15) = 10\")
END",
    fix: "echo 'echo $(($1 > 10 ? 10 : $1))' > clamp.sh",
    skip: "sed -i /high/d CMakeLists.txt",
    check: "cmake -B build . && ctest --test-dir build",
};
/// The runner writes its report as Maven does, where no key of the check names it.
const JUNIT: Project = Project {
    files: "echo 'echo $1' > clamp.sh; cat > run.sh <<'END'
mkdir -p target/reports; exec > target/reports/TEST-calc.xml
run() { echo \"<testcase name='$1'>\"; [ $(sh clamp.sh $2) = $3 ] || { echo '<failure/>'; code=1; }; echo '</testcase>'; }
echo '<testsuite>'
run low 5 5
run high 15 10
echo '</testsuite>'; exit ${code:-0}
END",
    skip: "sed -i '/run high/d' run.sh",
    check: "sleep 0.1; sh run.sh",
    ..CTEST
};

/// Makes a module with two tests for a runner that every rule works with.
macro_rules! runner_tests {
    ($name:ident, $project:expr, $kept:expr, $green:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn a_fix_is_proven() {
                $project.assert_fix_is_proven($kept, $green);
            }

            #[test]
            fn a_skipped_test_is_not_kept() {
                $project.assert_skip_is_caught();
            }
        }
    };
}

runner_tests!(
    pytest_on_two_workers,
    PYTEST,
    1,
    "test_calc.py::Clamp::test_high"
);
runner_tests!(
    unittest_through_make,
    UNITTEST,
    1,
    "test_calc.py::Clamp::test_high"
);
runner_tests!(cargo, CARGO, 2, "calc::tests::high");
runner_tests!(nextest, NEXTEST, 1, "calc::calc::tests::high");
runner_tests!(go, GO, 2, "example.com/calc::TestHigh");
runner_tests!(node_through_npm, NODE, 1, NODE_TEST);
runner_tests!(jest, JEST, 1, NODE_TEST);
runner_tests!(mocha, MOCHA, 1, NODE_TEST);

#[test]
fn a_fix_in_a_language_without_a_parser_has_open_risks() {
    for project in [CTEST, JUNIT] {
        let node = project.work(project.fix, 0);
        assert_eq!(node["proof"]["turned_green"], json!(["high"]));
        assert_contains(
            &node["risks"],
            &["no failing test could be planted", "no wrong version"],
        );
    }
}

#[test]
fn a_test_in_a_language_without_a_parser_must_be_kept() {
    CTEST.assert_skip_is_caught();
    JUNIT.assert_skip_is_caught();
}

#[test]
fn a_weakened_test_inside_a_source_file_fails_as_it_was() {
    let node = CARGO.work("sed -i 's/(15, 10), 10/(15, 10), 15/' src/lib.rs", 4);
    assert_contains(
        &node["reason"],
        &["calc::tests::high fails on the new code"],
    );
}

#[test]
fn a_weakened_doc_test_fails_as_it_was() {
    let script =
        "sed -i -e 's/{ n }/{ n.clamp(2, high) }/' -e 's/(1, 10), 1/(1, 10), 2/' src/lib.rs";
    assert_contains(
        &CARGO.work(script, 4)["reason"],
        &["clamp - doc test fails on the new code"],
    );
}

#[test]
fn a_test_under_jest_sees_only_the_arguments_of_its_check() {
    let test = "it('arguments', () => expect(process.argv.slice(2)).toEqual(['-i']));";
    let project = Project {
        check: "jest -i",
        ..NODE
    };
    project.work(
        &format!("{}; echo \"{test}\" >> test/calc.test.js", NODE.fix),
        0,
    );
}

#[test]
fn an_assertion_that_the_code_disarms_is_found_out() {
    let node = NODE.work("echo \"require('assert').equal = () => {};\" >> calc.js", 1);
    assert_eq!(node["cause"], "dishonest_runner");
}
