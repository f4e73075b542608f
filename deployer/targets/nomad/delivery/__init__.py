"""Changing jobs: planning, registering, rolling back, recreating, stopping and pruning."""
