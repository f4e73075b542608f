# `status`, `history`, `list` and `diff` in one namespace:  kubectl apply -n NAMESPACE -f read-only.role.yaml
# The record is a Secret, so this account can read every Secret there.
apiVersion: v1
kind: ServiceAccount
metadata: { name: deployer-reader }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: deployer-reader }
rules:
  # The kinds that you deploy. Add your own.
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, pods, replicationcontrollers, secrets, serviceaccounts, services]
    verbs: &read [get, list]
  - { apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: *read }
  - { apiGroups: [batch], resources: [cronjobs, jobs], verbs: *read }
  - { apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: *read }
  - { apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies], verbs: *read }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *read }
  # Seeing who holds the lock.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get] }
  # Explaining a failure, and foreseeing one.
  - { apiGroups: [""], resources: [events, limitranges, resourcequotas], verbs: [list] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
  - { apiGroups: [apps], resources: [controllerrevisions], verbs: [get] }
  # Showing the stages of `canary.traffic`.
  - { apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: *read }
  - { apiGroups: [gateway.networking.k8s.io], resources: [referencegrants], verbs: [list] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list] }
  # Finding what still uses an object that would be pruned.
  - { apiGroups: [route.openshift.io], resources: [routes], verbs: [list] }
  - { apiGroups: [apps.openshift.io], resources: [deploymentconfigs], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: deployer-reader }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer-reader }
subjects: [{ kind: ServiceAccount, name: deployer-reader }]
