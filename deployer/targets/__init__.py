"""The protocols, then one package for each platform, imported only when a plan names it."""
