"""``@task.batch`` and ``@task.batch_array``."""
