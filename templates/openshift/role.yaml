# OpenShift's kinds, beside ../kubernetes/role.yaml:  oc apply -n PROJECT -f role.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: deployer-openshift }
rules:
  - apiGroups: [apps.openshift.io]
    resources: [deploymentconfigs]
    verbs: &manage [get, list, watch, create, update, patch, delete]
  # A DeploymentConfig rolls out through these, and a stuck rollout is cancelled on them.
  - { apiGroups: [""], resources: [replicationcontrollers], verbs: [get, list, watch, patch] }
  # Starting a rollout that no trigger starts.
  - { apiGroups: [apps.openshift.io], resources: [deploymentconfigs/instantiate], verbs: [create] }
  - { apiGroups: [image.openshift.io], resources: [imagestreams], verbs: *manage }
  - { apiGroups: [route.openshift.io], resources: [routes], verbs: *manage }
  # Only for a Route that names its own host.
  - { apiGroups: [route.openshift.io], resources: [routes/custom-host], verbs: [create, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: deployer-openshift }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer-openshift }
subjects: [{ kind: ServiceAccount, name: deployer }]
