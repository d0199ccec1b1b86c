"""``@task.batch``."""
