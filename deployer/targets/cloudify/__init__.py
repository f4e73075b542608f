"""The `cloudify` target: REST v3.1, managers 4.x to 7.x."""
