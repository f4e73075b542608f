"""deployer beside the commands that it replaces, on real servers. See docs/figures.md."""
