apiVersion: v1
kind: Service
metadata:
  name: chipherd-coordinator
spec:
  selector:
    app.kubernetes.io/name: chipherd-coordinator
  ports:
    - {name: chipherd, port: 7070}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: chipherd-coordinator
spec:
  # Only one can own the journal. Runs go on across its restart.
  replicas: 1
  serviceName: chipherd-coordinator
  selector:
    matchLabels:
      app.kubernetes.io/name: chipherd-coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: chipherd-coordinator
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: chipherd
          args:
            - coordinator
            - --listen=0.0.0.0:7070
            - --state-dir=/var/lib/chipherd
            - --token-file=/etc/chipherd/token
            - --worker-token-file=/etc/chipherd/worker-token
            - --tls-cert=/etc/chipherd/coordinator.pem
            - --tls-key=/etc/chipherd/coordinator.key
            - --log-format=json
          # The kubelet's gRPC probe has neither TLS nor a token.
          readinessProbe:
            tcpSocket: {port: 7070}
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/chipherd}
            - {name: credentials, mountPath: /etc/chipherd, readOnly: true}
      volumes:
        - name: credentials
          secret: {secretName: chipherd}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 30Gi}
