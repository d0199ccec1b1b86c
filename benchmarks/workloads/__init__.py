"""Each module has `trials(bench)`, which gives a function for each contestant, and `TARGETS`."""
