"""Contestants that run in a process of their own. Each prints its figures as one line of JSON."""
