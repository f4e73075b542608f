"""Game servers that SteamCMD installs and updates in place."""
