"""What the `kubernetes` and `helm` targets share."""
