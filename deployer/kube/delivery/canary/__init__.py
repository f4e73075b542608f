"""Canaries for manifests and charts as their authors wrote them, with no controller in the cluster.

`planning` turns a deploy's changes into stages, and `runner` moves the cluster through them. Until the promotion
nothing changes that the stable pods read, so canaries are copies with their own copies of changed config.
"""
