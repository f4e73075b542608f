"""What deployer stores about each step: its releases, its record and its lock."""
