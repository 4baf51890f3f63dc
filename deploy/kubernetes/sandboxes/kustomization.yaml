# Where the sandboxes run, and the rights to make them. It is all that the
# library and the command line need; the folder above adds sandboxd.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, rbac.yaml, networkpolicy.yaml]
