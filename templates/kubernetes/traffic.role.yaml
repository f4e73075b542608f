# `canary.traffic` through an HTTPRoute, beside role.yaml:  kubectl apply -n NAMESPACE -f traffic.role.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: deployer-traffic }
rules:
  # Setting the weights, and putting them back.
  - { apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: [get, patch] }
  # Finding routes in other namespaces that lead to the Service.
  - { apiGroups: [gateway.networking.k8s.io], resources: [referencegrants], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: deployer-traffic }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer-traffic }
subjects: [{ kind: ServiceAccount, name: deployer }]
