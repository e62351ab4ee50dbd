<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testcase name="now" time="0.001725" classname="test"/>
	<testcase name="later" time="0.000386" classname="test" failure="not yet">
		<skipped type="todo" message="true"/>
		<failure type="testCodeFailure" message="not yet">
[Error [ERR_TEST_FAILURE]: not yet] {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: Error: not yet
}
		</failure>
	</testcase>
	<testsuite name="group" time="0.001327" disabled="0" errors="0" tests="3" failures="1" skipped="1">
		<testcase name="now" time="0.000292" classname="test"/>
		<testcase name="now" time="0.000174" classname="test"/>
		<testcase name="later" time="0.000257" classname="test" failure="not yet">
			<skipped type="todo" message="why"/>
			<failure type="testCodeFailure" message="not yet">
[Error [ERR_TEST_FAILURE]: not yet] {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: Error: not yet
}
			</failure>
		</testcase>
	</testsuite>
	<!-- tests 5 -->
	<!-- suites 1 -->
	<!-- pass 3 -->
	<!-- fail 0 -->
	<!-- cancelled 0 -->
	<!-- skipped 0 -->
	<!-- todo 2 -->
	<!-- duration_ms 181.732112 -->
</testsuites>
