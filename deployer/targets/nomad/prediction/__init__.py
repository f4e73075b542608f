"""What is sure to fail on Nomad, told before the job is registered."""
