<?xml version="1.0" encoding="utf-8"?>
<testsuites name="pytest tests" tests="3" failures="0" errors="2" time="0.000">
  <testsuite name="pytest" tests="3" failures="0" errors="2" skipped="0" time="0.000" timestamp="2026-01-01T00:00:00Z">
    <properties>
      <property name="chipherd" value="x.y.z"/>
      <property name="python" value="x.y.z"/>
      <property name="pytest" value="x.y.z"/>
      <property name="jax" value="x.y.z"/>
      <property name="jaxlib" value="x.y.z"/>
      <property name="device_runtime" value="cpu"/>
      <property name="devices" value="2 simulated devices"/>
    </properties>
    <testcase classname="tests.test_model" name="test_exits" time="0.000">
      <error message="the test process exited with status 0">the test process exited with status 0

[ran on host sim:0]</error>
      <system-out>last words
</system-out>
    </testcase>
    <testcase classname="tests.test_model" name="test_after" time="0.000"/>
    <testcase classname="tests.test_model" name="test_needs_eight" time="0.000">
      <error message="not run: it needs 8 devices, which no worker has: host has 2 simulated devices">not run: it needs 8 devices, which no worker has: host has 2 simulated devices</error>
    </testcase>
  </testsuite>
</testsuites>
