# The manager's permissions that deployer's own requests need, in one tenant.
# A workflow runs as the user who started it, so your plugins may need more.

# For `status`, `history` and `list`. The built-in role `viewer` has these.
read:
  - version_get
  - blueprint_get
  - deployment_get
  - deployment_update_get
  - execution_get
  - execution_list
  - event_list
  - node_list
  - node_instance_list
  - secret_get # the record and the lock
  - secret_list

# For every other command, beside those above. The least built-in role that has them all is `user`.
deploy:
  - blueprint_upload
  - blueprint_download # seeing whether a script has changed
  - blueprint_delete # pruning
  - deployment_create
  - deployment_list # seeing that no deployment uses a blueprint before it is pruned
  - deployment_update_create
  - deployment_delete
  - execution_start
  - execution_cancel # after a timeout
  - node_instance_get # these two only for the last resorts of `destroy`
  - node_instance_update
  - secret_create
  - secret_update
  - secret_delete
