"""Jobs from plain Python."""
