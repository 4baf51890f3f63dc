apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandboxd
  namespace: sandseam
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: sandboxd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandboxd}
    spec:
      serviceAccountName: sandboxd
      enableServiceLinks: false
      # The pause container then reaps the helpers of a git that was killed.
      shareProcessNamespace: true
      # Above the pause before stopping and --shutdown-timeout together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sandboxd}
      containers:
        - name: sandboxd
          image: sandboxd
          command: [/usr/local/bin/sandboxd]
          args:
            - --backend=k8s:?namespace=sandboxes
            - --base=/var/lib/sandboxd/base
            - --token-file=/run/sandboxd/tokens
            - --host=0.0.0.0
            - --port=8080
            # TLS ends at your ingress or mesh. Or else give --tls-cert and --tls-key.
            - --insecure-http
          ports:
            - {name: http, containerPort: 8080}
          # Every route needs a token, which a probe could only hold in the open.
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          livenessProbe: {tcpSocket: {port: http}, periodSeconds: 10, failureThreshold: 6}
          lifecycle:
            # Time for the Service to stop sending it new clients.
            preStop: {sleep: {seconds: 3}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: base, mountPath: /var/lib/sandboxd}
            - {name: tmp, mountPath: /tmp}
            - {name: tokens, mountPath: /run/sandboxd, readOnly: true}
      volumes:
        - {name: base, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: tokens, secret: {secretName: sandboxd, defaultMode: 0440}}
---
apiVersion: v1
kind: Service
metadata:
  name: sandboxd
  namespace: sandseam
spec:
  selector: {app.kubernetes.io/name: sandboxd}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sandboxd
  namespace: sandseam
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sandboxd}
---
# Only namespaces with this label reach the daemon.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandboxd
  namespace: sandseam
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sandboxd}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {sandseam/client: "true"}
      ports:
        - {port: http}
