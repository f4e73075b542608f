"""What a plan may waive."""

# The ways to destroy that only make the manager forget, from the safest to the least safe.
FORCE_GUARDS = {
    "ignore-failure": "destroy uninstalls past operations that fail; their resources may leak",
    "mark-deleted": "destroy marks a stuck node instance as deleted; its resource may leak",
    "force-delete": "destroy deletes the deployment although it has live nodes; all their resources may leak",
}
GUARDS = {
    **FORCE_GUARDS,
    "failed-update": "takes the manager's word for what runs, after an update by someone else has failed",
}
