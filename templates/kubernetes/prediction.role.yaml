# Refusing a pod that cannot start in this cluster, before anything changes. It only reads.
#   kubectl apply -f prediction.role.yaml
#   kubectl create clusterrolebinding deployer-prediction --clusterrole deployer-prediction --serviceaccount NAMESPACE:deployer
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: deployer-prediction }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [list] }
  # Seeing whether something adds nodes on demand.
  - { apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get] }
  - { apiGroups: [apps], resources: [deployments], verbs: [list] }
  - { apiGroups: [autoscaling.openshift.io], resources: [machineautoscalers], verbs: [list] }
  # Seeing whether admission may change a pod, and what the namespace demands of one.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingwebhookconfigurations]
    verbs: [list]
  - { apiGroups: [""], resources: [namespaces], verbs: [get] }
  # The classes that a pod or its claim names.
  - { apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get] }
  - { apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get] }
  - { apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get] }
