# Keep nothing else here: whoever makes Pods in a namespace can read its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: sandseam
  labels:
    pod-security.kubernetes.io/enforce: restricted
