"""The "Batch job" tab and the "Batch jobs" page in Airflow's UI."""
