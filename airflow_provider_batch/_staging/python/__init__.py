"""Python on the cluster: the code, the values and the packages that a function needs there."""
