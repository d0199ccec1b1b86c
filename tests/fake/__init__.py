"""A scheduler, a submit host and an Airflow that need no daemons, on a clock that tests control."""
