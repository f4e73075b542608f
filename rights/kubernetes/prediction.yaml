# Refusing a pod that no node can hold, before anything changes. It only reads.
#   kubectl apply -f prediction.yaml
#   kubectl create clusterrolebinding deployer-prediction --clusterrole deployer-prediction --serviceaccount NAMESPACE:deployer
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: deployer-prediction }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [list] }
