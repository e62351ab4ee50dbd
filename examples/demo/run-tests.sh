# Runs each test that is named, and writes a JUnit report.
status=0
echo '<testsuite>' > report.xml
for test; do
    outcome=""
    sh "$test" || { outcome='<failure/>'; status=1; }
    echo "<testcase name=\"$test\">$outcome</testcase>" >> report.xml
done
echo '</testsuite>' >> report.xml
exit $status
