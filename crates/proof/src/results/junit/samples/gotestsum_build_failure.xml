<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="0" failures="1" errors="0" time="25.061050">
	<testsuite tests="0" failures="0" time="0.000000" name="" timestamp="2026-12-30T23:36:38Z">
		<properties>
			<property name="go.version" value="go1.26.3 linux/amd64"></property>
		</properties>
	</testsuite>
	<testsuite tests="0" failures="0" time="0.000000" name="example.com/m/b" timestamp="2026-12-30T23:36:38Z">
		<properties>
			<property name="go.version" value="go1.26.3 linux/amd64"></property>
		</properties>
		<testcase classname="" name="TestMain" time="0.000000">
			<failure message="Failed" type="">FAIL&#x9;example.com/m/b [build failed]&#xA;</failure>
		</testcase>
	</testsuite>
</testsuites>
