<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="nextest-run" tests="3" skipped="0" failures="0" errors="0" uuid="c3e53958-0e6b-480f-966f-9d395ffd2225" timestamp="2026-12-30T23:37:07.458+00:00" time="0.063">
    <testsuite name="@setup-script:seed" tests="1" skipped="0" errors="0" failures="0">
        <properties>
            <property name="command" value="true"/>
            <property name="args" value=""/>
        </properties>
        <testcase name="seed" classname="@setup-script:seed" timestamp="2026-12-30T23:37:07.461+00:00" time="0.016">
            <system-out>(stdout not captured)</system-out>
            <system-err>(stderr not captured)</system-err>
        </testcase>
    </testsuite>
    <testsuite name="sample" tests="2" skipped="0" errors="0" failures="0">
        <testcase name="plain" classname="sample" timestamp="2026-12-30T23:37:07.478+00:00" time="0.014"/>
        <testcase name="flaky" classname="sample" timestamp="2026-12-30T23:37:07.501+00:00" time="0.020">
            <flakyFailure timestamp="2026-12-30T23:37:07.478+00:00" time="0.020" message="thread &apos;flaky&apos; (6536) panicked at src/lib.rs:1:44" type="test failure with exit code 101">thread &apos;flaky&apos; (6536) panicked at src/lib.rs:1:44:
assertion `left == right` failed
  left: &quot;1&quot;
 right: &quot;2&quot;
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
                <system-out>
running 1 test
test flaky ... FAILED

failures:

failures:
    flaky

test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 1 filtered out; finished in 0.01s

</system-out>
                <system-err>
thread &apos;flaky&apos; (6536) panicked at src/lib.rs:1:44:
assertion `left == right` failed
  left: &quot;1&quot;
 right: &quot;2&quot;
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
</system-err>
            </flakyFailure>
        </testcase>
    </testsuite>
</testsuites>
