# Cordoning a node while `recover` replaces its pod.
#   kubectl apply -f cordon.role.yaml
#   kubectl create clusterrolebinding deployer-cordon --clusterrole deployer-cordon --serviceaccount NAMESPACE:deployer
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: deployer-cordon }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, patch] }
