"""Real schedulers and a real Airflow on loopback, for tests, chaos runs and benchmarks."""
