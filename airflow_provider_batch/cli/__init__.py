"""``airflow batch``."""
