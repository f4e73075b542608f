"""Real Nomad agents."""
