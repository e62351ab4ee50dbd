<?xml version="1.0" encoding="UTF-8"?>
<testsuite xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="https://maven.apache.org/surefire/maven-surefire-plugin/xsd/surefire-test-report.xsd" name="SumTest" time="0.095" tests="4" errors="0" skipped="0" failures="2">
  <properties>
  </properties>
  <testcase name="adds" classname="SumTest" time="0.004">
    <flakyFailure message="expected:&lt;3&gt; but was:&lt;1&gt;" type="java.lang.AssertionError">
      <stackTrace><![CDATA[java.lang.AssertionError: expected:<3> but was:<1>
]]></stackTrace>
    </flakyFailure>
    <flakyFailure message="expected:&lt;3&gt; but was:&lt;2&gt;" type="java.lang.AssertionError">
      <stackTrace><![CDATA[java.lang.AssertionError: expected:<3> but was:<2>
]]></stackTrace>
    </flakyFailure>
  </testcase>
  <testcase name="plain" classname="SumTest" time="0.001"/>
</testsuite>
