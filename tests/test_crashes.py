"""A test process that dies costs what it was doing, and nothing else."""


def test_a_crash_is_an_error_on_its_test_and_the_rest_go_on(each_pytest):
    each_pytest.module(
        "test_a.py",
        """
        def test_before(): print("an earlier " + "test")
        def culprit(): os.write(2, b"check " + b"failed"); os.abort()
        def test_dies(): culprit()
        def test_after(): witness.take_devices()
    """,
    )
    run = each_pytest.run(devices=1)
    assert run.result == (1, {"passed": 2, "error": 1})
    text = run.report.text("test_dies")
    assert "SIGABRT" in text and "in culprit" in text and "check failed" in text
    assert "an earlier test" not in text
