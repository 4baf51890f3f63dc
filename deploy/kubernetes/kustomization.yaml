# Two replicas of sandboxd, with their sandboxes as Pods: see docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [sandboxes, sandboxd.yaml]
images:
  # Build it from deploy/Dockerfile, and push it where the nodes can pull it.
  - name: sandboxd
    newName: registry.example/sandboxd
    newTag: latest
