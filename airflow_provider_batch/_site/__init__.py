"""One connection, and what all who use it share: round trips, the poller and the proxy."""
