"""What operators, sensors, triggers and hooks share in dealing with Airflow."""
