"""The "Batch jobs" page, which is about all DAGs and all connections."""
