"""What `verified` means on a real cluster, alike for manifests and for charts."""
