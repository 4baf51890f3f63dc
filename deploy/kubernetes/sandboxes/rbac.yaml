apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandboxd
  namespace: sandseam
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandseam
  namespace: sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  # A WebSocket needs get, and since Kubernetes 1.35 create too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, get, list, watch, delete]
  # What the replicas of sandboxd agree on. The library needs none.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, list, update, delete]
  # Only an event says why a Pod's network or volumes could not be set up,
  # and one tells of a container's start up to a second before the Pod's status.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # For ?no_network=policy.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandseam
  namespace: sandboxes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandseam}
subjects:
  - {kind: ServiceAccount, name: sandboxd, namespace: sandseam}
