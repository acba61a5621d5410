"""`python -m benchmarks`: the speed targets beside their peers, and then every other path."""

from benchmarks import live, tracking, wide

tracking.targets()
live.targets()
wide.main()
