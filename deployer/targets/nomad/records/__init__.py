"""What deployer keeps in Nomad's Variables, and how it maps to the jobs that run."""
