"""Building a job's `python_environment`, and sending it to the submit node."""
