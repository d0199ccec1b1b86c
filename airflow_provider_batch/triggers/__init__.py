"""Triggers that wait for jobs while their tasks are deferred."""
