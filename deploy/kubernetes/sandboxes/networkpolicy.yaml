# Nothing reaches a sandbox, and it reaches nothing. Commands and ports travel
# through the API server, which no policy here concerns.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandseam-no-network
  namespace: sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# One with an open network reaches DNS and the public internet.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandseam-open-network
  namespace: sandboxes
spec:
  podSelector:
    matchLabels: {sandseam/network: open}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
