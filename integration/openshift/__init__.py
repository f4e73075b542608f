"""OpenShift cannot run here, so its kinds are definitions on the real API server, with a stand-in behind them."""
