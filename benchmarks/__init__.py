"""The provider beside the bare schedulers and its peers, on the testbed. See docs/performance.md."""
