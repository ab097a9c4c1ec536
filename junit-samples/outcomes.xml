<?xml version="1.0" encoding="utf-8"?>
<testsuites name="pytest tests" tests="7" failures="1" errors="1" time="0.000">
  <testsuite name="pytest" tests="7" failures="1" errors="1" skipped="2" time="0.000" timestamp="2026-01-01T00:00:00Z">
    <properties>
      <property name="chipherd" value="x.y.z"/>
      <property name="python" value="x.y.z"/>
      <property name="pytest" value="x.y.z"/>
      <property name="jax" value="x.y.z"/>
      <property name="jaxlib" value="x.y.z"/>
      <property name="device_runtime" value="cpu"/>
      <property name="devices" value="2 simulated devices"/>
    </properties>
    <testcase classname="tests.test_model" name="test_passes" time="0.000"/>
    <testcase classname="tests.test_model" name="test_fails" time="0.000">
      <failure message="Failed: loss is &lt;nan&gt;">loss is &lt;nan&gt;

[ran on host sim:0]</failure>
      <system-out>step 1
</system-out>
    </testcase>
    <testcase classname="tests.test_model" name="test_errors" time="0.000">
      <error message="failed on setup with &quot;ConnectionError: no database&quot;">tests/test_model.py:4: in database
    def database(): raise ConnectionError(&quot;no database&quot;)
                    ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
E   ConnectionError: no database

[ran on host sim:0]</error>
    </testcase>
    <testcase classname="tests.test_model" name="test_skips" time="0.000">
      <skipped type="pytest.skip" message="needs a dataset">/suite/tests/test_model.py:8: needs a dataset</skipped>
    </testcase>
    <testcase classname="tests.test_model" name="test_xfails" time="0.000">
      <skipped type="pytest.xfail" message="known to overflow"/>
    </testcase>
    <testcase classname="tests.test_model.TestMesh" name="test_sum[x]" time="0.000"/>
    <testcase classname="tests.test_model.TestMesh" name="test_sum[y]" time="0.000"/>
  </testsuite>
</testsuites>
