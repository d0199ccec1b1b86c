"""What is sent to a job's directory, and what is fetched from it."""
