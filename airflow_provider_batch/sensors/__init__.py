"""Sensors that watch jobs submitted elsewhere."""
