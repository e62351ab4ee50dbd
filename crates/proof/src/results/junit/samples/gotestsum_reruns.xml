<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="3" failures="1" errors="0" time="3.643027">
	<testsuite tests="3" failures="1" time="0.007000" name="example.com/m/a" timestamp="2026-12-30T23:36:16Z">
		<properties>
			<property name="go.version" value="go1.19.8 linux/amd64"></property>
		</properties>
		<testcase classname="example.com/m/a" name="TestFlaky" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestFlaky&#xA;    a_test.go:3: first run&#xA;--- FAIL: TestFlaky (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/m/a" name="TestPlain" time="0.000000"></testcase>
		<testcase classname="example.com/m/a" name="TestFlaky" time="0.000000"></testcase>
	</testsuite>
</testsuites>
