"""Buttons on a task instance's Details tab."""
