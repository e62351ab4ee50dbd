use super::*;
use crate::results::TestResult;

fn parse(path: &str, text: &str) -> SourceFile {
    SourceFile::parse(path, text.into()).unwrap()
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

fn fingerprint(path: &str, source: &str) -> gatework_core::record::Digest {
    parse(path, source).tests()[0].fingerprint
}

#[test]
fn a_path_tells_what_its_file_is_for() {
    for (role, paths) in [
        (
            Role::Test,
            "tests/data/a.json pkg/test_a.py conftest.py a_test.go src/a.spec.ts test.js src/__snapshots__/a.snap",
        ),
        (
            Role::Docs,
            "README.md docs/conf.py LICENSE CHANGES.rst examples/a.rs",
        ),
        (
            Role::Settings,
            "Cargo.toml tests/Cargo.toml .github/ci.py jest.config.js go.mod requirements/dev.txt a.d.ts",
        ),
        (
            Role::Code,
            "src/click/testing.py latest.py contest/a.go templates/a.html lib/.inner/a.js src/doc/a.rs",
        ),
    ] {
        for path in paths.split(' ') {
            assert_eq!(role_of(path), role, "{path}");
        }
    }
}

#[test]
fn a_renamed_test_has_the_same_fingerprint() {
    for (path, old, new) in [
        (
            "a.py",
            "@mark\ndef test_a():\n    assert f(1)\n",
            "@mark\ndef test_b():\n    # Why.\n    assert f( 1 )\n",
        ),
        (
            "a.rs",
            "#[test]\nfn a() { f(1); }",
            "#[test] fn b() {\n    f(1); // Why.\n}",
        ),
        (
            "a_test.go",
            "package a\nfunc TestA(t *T) { f(1) }",
            "package b\nfunc TestB(t *T) { f(1) }",
        ),
        ("a.ts", "it('a', () => f(1));", "it(\"b\", () => f(1));"),
    ] {
        assert_eq!(fingerprint(path, old), fingerprint(path, new), "{path}");
    }
}

#[test]
fn an_edited_test_has_another_fingerprint() {
    for (path, old, new) in [
        (
            "a.py",
            "def test_a():\n    assert f('x')\n",
            "def test_a():\n    assert f('y')\n",
        ),
        (
            "a.py",
            "def test_a():\n    f()\n",
            "@xfail\ndef test_a():\n    f()\n",
        ),
        (
            "a.rs",
            "#[test]\nfn a() { f(); }",
            "#[test]\n#[should_panic]\nfn a() { f(); }",
        ),
        ("a.js", "it('a', () => f());", "it.skip('a', () => f());"),
    ] {
        assert_ne!(fingerprint(path, old), fingerprint(path, new), "{new}");
    }
}

#[test]
fn a_result_is_traced_to_the_class_that_it_names() {
    let file = parse(
        "a.py",
        "class A:\n    def test(self): 1\nclass B:\n    def test(self): 2\n",
    );
    let result = TestResult {
        groups: vec!["B".into()],
        name: "test".into(),
        ..TestResult::default()
    };
    assert!(
        file.slice(file.definition_of(&result).unwrap().range.clone())
            .ends_with('2')
    );
}

#[test]
fn a_result_is_traced_to_a_title_with_placeholders() {
    let file = parse(
        "a.js",
        "it('other', () => {}); for (n of all) it(`adds ${n} items`, () => {});",
    );
    let result = TestResult {
        name: "adds 3 items".into(),
        ..TestResult::default()
    };
    assert_eq!(file.definition_of(&result).unwrap().name, "adds ${n} items");
}

const OLD_RUST: &str =
    "/// ```\n/// old();\n/// ```\nfn f() { 1 }\n#[cfg(test)]\nmod tests { fn old() {} }\n";

#[test]
fn embedded_tests_move_to_another_version_of_the_code() {
    let new = parse(
        "a.rs",
        "/// New.\nfn f() { 2 }\n#[cfg(test)]\nmod tests { fn new() {} }\nfn g() {}\n",
    );
    let mixed = text(new.with_tests_of(&parse("a.rs", OLD_RUST)));
    assert_eq!(mixed, OLD_RUST.replace("{ 1 }", "{ 2 }") + "fn g() {}\n");
}

#[test]
fn deleted_embedded_tests_come_back_in_their_own_module() {
    let old = parse("a.rs", "mod inner { fn f() {} #[test] fn a() {} }");
    let new = parse("a.rs", "mod inner { fn g() {} }");
    assert_eq!(
        text(new.with_tests_of(&old)),
        "mod inner { fn g() {} \n#[test] fn a() {}\n}"
    );
}

#[test]
fn an_edit_to_embedded_tests_is_no_change_of_code() {
    let old = parse("a.rs", OLD_RUST);
    let new = parse(
        "a.rs",
        &(OLD_RUST.replace("old()", "new()") + "\n#[test]\nfn more() {}\n"),
    );
    assert!(new.has_code_of(&old));
    assert!(!new.has_tests_of(&old));
}

#[test]
fn a_comment_is_code() {
    let new = parse("a.rs", &format!("{OLD_RUST}// It works now.\n"));
    assert!(!new.has_code_of(&parse("a.rs", OLD_RUST)));
}

/// Returns the file with one plant, whose random name is `PLANT`.
fn planted(path: &str, source: &str) -> String {
    let file = parse(path, source);
    let test = &file.tests()[0];
    let plant = Plant {
        name: "PLANT".into(),
        ..file.plants_for(test).remove(0)
    };
    text(file.with(file.plant(test, &plant, FailurePlace::Last).unwrap()))
}

#[test]
fn a_plant_fails_through_the_assertion_of_its_test() {
    for (path, source, added) in [
        (
            "a.py",
            "class A:\n    def test(self):\n        self.assertIn(f(), x)",
            "\n\n    def PLANT(self):\n        self.assertIn(f(), x)\n        self.assertIn(1, [])",
        ),
        (
            "a.rs",
            "#[test] fn a() { assert!(f()) }",
            "\n\n#[test] fn PLANT() { assert!(f()) \n;assert!(1 == 2);\n}",
        ),
        (
            "a_test.go",
            "package a\nfunc TestA(x *T) { require.Equal(x, 1, f()) }",
            "\n\nfunc PLANT(x *T) { require.Equal(x, 1, f()) \nrequire.Equal(x, 1, 2)\n}",
        ),
        (
            "a.js",
            "it('a', () => expect(f()).to.deep.equal(1))",
            ", it(\"PLANT\", () => { (expect(f()).to.deep.equal(1)); expect(1).to.deep.equal(2); })",
        ),
    ] {
        assert_eq!(planted(path, source), format!("{source}{added}"));
    }
}

#[test]
fn a_plant_fails_before_its_test_can_end() {
    for (path, source, expected) in [
        (
            "a.py",
            "def test():\n    f()\n    if x:\n        return\n",
            "f()\n    assert 1 == 2\n    if x:",
        ),
        (
            "a.rs",
            "#[test] fn a() -> R { f()?; Ok(()) }",
            "f()?; assert_eq!(1, 2);\nOk(())",
        ),
        (
            "a.js",
            "it('a', (done) => { assert(f()); done(); })",
            "assert(f()); assert(false);\ndone();",
        ),
    ] {
        let file = planted(path, source);
        assert!(file.contains(expected), "{file}");
    }
}

fn wrong_versions(path: &str, old: &str, new: &str) -> Vec<String> {
    let versions = parse(path, new).wrong_versions(Some(&parse(path, old)));
    versions
        .into_iter()
        .map(|version| version.description)
        .collect()
}

#[test]
fn only_changed_lines_get_wrong_versions() {
    let old = "def f(n):\n    return n + 1\n";
    let new = format!("{old}def g(n):\n    \"\"\"Docs.\"\"\"\n    if n < 5:\n        raise E\n");
    assert_eq!(
        wrong_versions("a.py", old, &new),
        [
            "`(not (n < 5))` for `n < 5`",
            "`>=` for `<`",
            "`6` for `5`",
            "without `raise E`"
        ]
    );
}

#[test]
fn a_result_is_replaced_by_a_default_and_by_an_argument() {
    for (path, source, default) in [
        ("a.py", "def f(self, n):\n    return g(n)\n", "None"),
        ("a.js", "const f = (n) => g(n);\n", "undefined"),
        (
            "a.rs",
            "fn f(n: u8) -> u8 {\n    g(n)\n}\n",
            "Default::default()",
        ),
        (
            "a.go",
            "package a\nfunc f(n int) int {\n\treturn g(n)\n}\n",
            "*new(int)",
        ),
    ] {
        let expected = [format!("`{default}` for `g(n)`"), "`n` for `g(n)`".into()];
        assert_eq!(wrong_versions(path, "", source), expected);
    }
}

#[test]
fn a_literal_result_keeps_its_type() {
    assert_eq!(
        wrong_versions("a.py", "", "def f(n):\n    return 1\n"),
        ["`2` for `1`"]
    );
}

#[test]
fn a_function_that_only_lost_lines_gets_its_earlier_body() {
    let old = "fn f() {\n    a();\n    b();\n}\n";
    let file = parse("a.rs", "fn f() {\n    a();\n}\n");
    let versions = file.wrong_versions(Some(&parse("a.rs", old)));
    assert_eq!(
        versions
            .iter()
            .map(|version| version.kind)
            .collect::<Vec<_>>(),
        [Kind::EarlierBody]
    );
    assert_eq!(text(file.with(vec![versions[0].replacement.clone()])), old);
}

#[test]
fn embedded_tests_get_no_wrong_versions() {
    assert_eq!(
        wrong_versions("a.rs", "", "#[test]\nfn a() { f(1 + 2); }\n"),
        [""; 0]
    );
}

#[test]
fn a_very_deep_file_overflows_no_stack() {
    let depth = 5000;
    let source = format!("x = {}1{}\n", "(".repeat(depth), ")".repeat(depth));
    assert_eq!(parse("a.py", &source).tests().len(), 0);
}

fn special_cases(path: &str, source: &str) -> Vec<String> {
    let cases = parse(path, source).special_cases(None).into_iter();
    cases
        .map(|case| format!("{} gives {}", case.input, case.result))
        .collect()
}

#[test]
fn a_special_case_is_found_in_each_language() {
    for (path, source) in [
        ("a.py", "def f(n):\n    return 10 if n == 15 else n\n"),
        (
            "a.py",
            "def f(n):\n    if n == '15' and g():\n        return 10\n",
        ),
        ("a.rs", "fn f(n: u8) -> u8 { if 15 == n { 10 } else { n } }"),
        (
            "a.go",
            "package a\nfunc f(n int) int { if n == 15 { return 10 }; return n }",
        ),
        ("a.js", "const f = (n) => (n === 15 ? 10 : n);"),
    ] {
        assert_eq!(special_cases(path, source), ["15 gives 10"], "{source}");
    }
}

#[test]
fn an_edge_value_or_a_computed_result_is_no_special_case() {
    for source in [
        "x = 10 if n == 0 else n\n",
        "x = n + 10 if n == 15 else n\n",
    ] {
        assert_eq!(special_cases("a.py", source), [""; 0]);
    }
}

#[test]
fn a_changed_constant_gets_its_earlier_value() {
    for (path, old) in [
        ("a.py", "LIMIT = [f(1)]\n"),
        ("a.rs", "const LIMIT: u8 = f(1);\n"),
        ("a.go", "package a\nvar LIMIT = f(1)\n"),
        ("a.js", "const LIMIT = f(1);\n"),
    ] {
        let versions = wrong_versions(path, old, &old.replace("f(1)", "g()"));
        assert_eq!(versions, ["the earlier value of `LIMIT`"], "{path}");
    }
}
