<?xml version="1.0" encoding="utf-8"?>
<testsuites name="pytest tests" tests="2" failures="1" errors="0" time="0.000">
  <testsuite name="pytest" tests="2" failures="1" errors="0" skipped="0" time="0.000" timestamp="2026-01-01T00:00:00Z">
    <properties>
      <property name="chipherd" value="x.y.z"/>
      <property name="python" value="x.y.z"/>
      <property name="pytest" value="x.y.z"/>
      <property name="jax" value="x.y.z"/>
      <property name="jaxlib" value="x.y.z"/>
      <property name="device_runtime" value="cpu"/>
      <property name="devices" value="2 simulated devices"/>
    </properties>
    <testcase classname="tests.test_model" name="test_flaky" time="0.000">
      <system-out>[ran on host sim:0]</system-out>
      <flakyFailure type="failure" message="Failed: loss is too high">
        <stackTrace>loss is too high

[ran on host sim:0]</stackTrace>
      </flakyFailure>
    </testcase>
    <testcase classname="tests.test_model" name="test_broken" time="0.000">
      <failure message="Failed: wrong shape">wrong shape

[ran on host sim:0]</failure>
      <rerunFailure type="failure" message="Failed: wrong shape">
        <stackTrace>wrong shape

[ran on host sim:0]</stackTrace>
      </rerunFailure>
    </testcase>
  </testsuite>
</testsuites>
