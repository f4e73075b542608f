# Installing and upgrading the definitions in a chart's `crds/` folder.
#   kubectl apply -f helm-crds.role.yaml
#   kubectl create clusterrolebinding deployer-helm-crds --clusterrole deployer-helm-crds --serviceaccount NAMESPACE:deployer
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: deployer-helm-crds }
rules:
  - { apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch, create, patch] }
