"""Any raw deploy command, with a deadline, retries, repairs and a way back."""
