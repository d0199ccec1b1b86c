"""What is shipped to a job. It imports nothing of ours, and needs only bash and coreutils."""
