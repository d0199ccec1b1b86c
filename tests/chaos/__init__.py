"""Many jobs on a real Airflow and real schedulers, under seeded random faults. Run by `make chaos`."""
