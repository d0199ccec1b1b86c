"""What the hook, the CLI and the UI do with jobs, outside any task's own life."""
