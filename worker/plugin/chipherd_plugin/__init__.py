"""chipherd's side of a test process. It uses only pytest and the standard library."""
