"""chipherd beside pytest-xdist. `scripts/bench` runs these."""
