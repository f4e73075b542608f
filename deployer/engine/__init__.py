"""The phases that commands are made of. They take values and return values, and name no platform."""
