<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" errors="0" failures="1" skipped="0" tests="3" time="0.171" timestamp="2026-12-30T23:36:15.752466+00:00"><testcase classname="test_sum" name="test_adds" time="0.001" /><testcase classname="test_sum" name="test_adds" time="0.001" /><testcase classname="test_sum" name="test_adds" time="0.000" /><testcase classname="test_sum" name="test_never" time="0.000" /><testcase classname="test_sum" name="test_never" time="0.000" /><testcase classname="test_sum" name="test_never" time="0.000"><failure message="assert False">def test_never():
&gt;       assert False
E       assert False

test_sum.py:6: AssertionError</failure></testcase><testcase classname="test_sum" name="test_plain" time="0.000" /></testsuite></testsuites>
