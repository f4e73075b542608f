# All that deployer needs, within one namespace:  kubectl apply -n NAMESPACE -f role.yaml
# Add a rule for each other kind in your manifests.
apiVersion: v1
kind: ServiceAccount
metadata: { name: deployer }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: deployer }
rules:
  # What it deploys. Secrets also hold its record, and the manifests that a rollback needs.
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, pods, replicationcontrollers, secrets, serviceaccounts, services]
    verbs: &manage [get, list, watch, create, update, patch, delete]
  - { apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: *manage }
  - { apiGroups: [batch], resources: [cronjobs, jobs], verbs: *manage }
  - { apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: *manage }
  - { apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies], verbs: *manage }
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *manage }
  - { apiGroups: [apps.openshift.io], resources: [deploymentconfigs], verbs: *manage }
  # The lock.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, delete] }
  # Explaining a failure, and foreseeing one.
  - { apiGroups: [""], resources: [events, resourcequotas], verbs: [list, watch] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
  # Seeing that the pods behind a Service accept connections.
  - { apiGroups: [""], resources: [pods/proxy], verbs: [get] }
  # Finding the template that serves, for a StatefulSet or DaemonSet that is stuck halfway to another.
  - { apiGroups: [apps], resources: [controllerrevisions], verbs: [get] }
  # Checks on a pod's port, from outside the pod network.
  - { apiGroups: [""], resources: [pods/portforward], verbs: [get, create] }
  # Seeing that canaries have left their Services, and that no route needs a Service that would be pruned.
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list] }
  - { apiGroups: [route.openshift.io], resources: [routes], verbs: [list] }
  # The same for HTTPRoutes. `get`, `patch` and the grants are only for `canary.traffic`.
  - { apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: [get, list, patch] }
  - { apiGroups: [gateway.networking.k8s.io], resources: [referencegrants], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: deployer }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer }
subjects: [{ kind: ServiceAccount, name: deployer }]
