"""Jobs, allocations and versions as Nomad's API has them, and pure rules about them."""
