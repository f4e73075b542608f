# Deploying manifests or Helm charts to one namespace:  kubectl apply -n NAMESPACE -f role.yaml
apiVersion: v1
kind: ServiceAccount
metadata: { name: deployer }
---
# The kinds that you deploy. Remove those that you do not have, and add your own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: deployer-objects }
rules:
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, pods, replicationcontrollers, secrets, serviceaccounts, services]
    verbs: &manage [get, list, watch, create, update, patch, delete]
  - { apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: *manage }
  - { apiGroups: [batch], resources: [cronjobs, jobs], verbs: *manage }
  - { apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: *manage }
  - { apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies], verbs: *manage }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *manage }
---
# What deployer needs for itself, whatever it deploys.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: deployer }
rules:
  # The record, the manifests that a rollback needs, and Helm's revisions.
  - { apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, patch, delete] }
  # The lock.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, delete] }
  # Following a rollout. `patch` takes a canary out of its Service, and `delete` recreates a stuck pod.
  - { apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete] }
  - { apiGroups: [apps], resources: [replicasets], verbs: [list] }
  # Explaining a failure.
  - { apiGroups: [""], resources: [events], verbs: [list, watch] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
  # Seeing that what a pod needs is there, and that a quota leaves room for it.
  - { apiGroups: [""], resources: [configmaps, persistentvolumeclaims, serviceaccounts], verbs: [get] }
  - { apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list] }
  # A dry run of one pod, which shows whether admission would refuse it.
  - { apiGroups: [""], resources: [pods], verbs: [create] }
  # Seeing that the pods behind a Service accept connections.
  - { apiGroups: [""], resources: [pods/proxy], verbs: [get] }
  # Checks on a pod's port, from outside the pod network.
  - { apiGroups: [""], resources: [pods/portforward], verbs: [get, create] }
  # Finding the template that serves, for a StatefulSet or DaemonSet that is stuck halfway to another.
  - { apiGroups: [apps], resources: [controllerrevisions], verbs: [get] }
  # Seeing that canaries have left their Services.
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list] }
  # Finding what scales, protects or routes to a workload, and what still uses an object before it is pruned.
  - { apiGroups: [""], resources: [replicationcontrollers, serviceaccounts, services], verbs: [list] }
  - { apiGroups: [apps], resources: [daemonsets, deployments, statefulsets], verbs: [list] }
  - { apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list] }
  - { apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list] }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list] }
  - { apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies], verbs: [list] }
  - { apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: [list] }
  - { apiGroups: [route.openshift.io], resources: [routes], verbs: [list] }
  - { apiGroups: [apps.openshift.io], resources: [deploymentconfigs], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: deployer }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer }
subjects: [{ kind: ServiceAccount, name: deployer }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: deployer-objects }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer-objects }
subjects: [{ kind: ServiceAccount, name: deployer }]
