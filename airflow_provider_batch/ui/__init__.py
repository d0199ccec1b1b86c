"""The "Batch job" view in Airflow's UI."""
