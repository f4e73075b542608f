"""Finding and deleting what a step owns and no longer needs."""
