"""Programs that the worker runs with the tests' interpreter. They use the standard library only."""
