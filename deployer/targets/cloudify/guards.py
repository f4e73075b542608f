"""The ways to destroy that only make the manager forget, from the safest to the least safe."""

GUARDS = {
    "ignore-failure": "destroy uninstalls past operations that fail; their resources may leak",
    "mark-deleted": "destroy marks a stuck node instance as deleted; its resource may leak",
    "force-delete": "destroy deletes the deployment although it has live nodes; all their resources may leak",
}
