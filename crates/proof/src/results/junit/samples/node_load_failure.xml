<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testcase name="/work/b.test.js" time="0.127296" classname="test" failure="test failed">
		<failure type="testCodeFailure" message="test failed">
[Error: test failed] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: 'test failed', exitCode: 1, signal: null }
		</failure>
	</testcase>
	<!-- tests 1 -->
	<!-- suites 0 -->
	<!-- pass 0 -->
	<!-- fail 1 -->
	<!-- cancelled 0 -->
	<!-- skipped 0 -->
	<!-- todo 0 -->
	<!-- duration_ms 134.434697 -->
</testsuites>
