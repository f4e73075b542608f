"""What a plan may waive."""

# The ways to destroy that only make the manager forget, from the safest to the least safe.
FORCE_GUARDS = {
    "ignore-failure": "destroy uninstalls past operations that fail; their resources may leak",
    "mark-deleted": "destroy marks a stuck node instance as deleted; its resource may leak",
    "force-delete": "destroy deletes the deployment although it has live nodes; all their resources may leak",
}
GUARDS = {
    **FORCE_GUARDS,
    "delete-data": "lets an update delete or reinstall a database, a volume or a bucket, which loses its data",
    "secret-in-blueprint": "uploads a file with one of the plan's secrets, which the whole tenant can read",
    "failed-update": "takes the manager's word for what runs, after an update by someone else has failed",
}
