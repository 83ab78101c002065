# rackboot in a cluster, for machines outside it. Change the image, and 192.0.2.10 everywhere.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rackboot
data:
  rackboot.yaml: |
    data-path: /var/lib/rackboot
    address: 0.0.0.0:8080
    rpc-address: 0.0.0.0:8081
    agent-address: 0.0.0.0:8082
    tftp-address: 0.0.0.0:6969
    log-format: json

    # A pod knows only its own address, so it is told the Service's. Scripts, configs, the agent's
    # download and the tokens' issuer use this URL, and its host is put in the gRPC certificate.
    public-url: http://192.0.2.10
    public-agent-address: 192.0.2.10:8443
    # Other names by which gRPC clients come.
    server-name: [rackboot]

    # A reply from a new port would not be translated back, and an overlay's MTU is smaller.
    tftp-single-port: true
    tftp-max-block-size: 1400
---
apiVersion: v1
kind: Service
metadata:
  name: rackboot
spec:
  type: LoadBalancer
  loadBalancerIP: 192.0.2.10
  # Keeps machines' own addresses, by which timelines and armed boots tell them apart.
  externalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: rackboot}
  ports:
    - {name: http, protocol: TCP, port: 80, targetPort: 8080}
    - {name: grpc, protocol: TCP, port: 8081, targetPort: 8081}
    - {name: agents, protocol: TCP, port: 8443, targetPort: 8082}
    - {name: tftp, protocol: UDP, port: 69, targetPort: 6969}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rackboot
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rackboot
spec:
  # The embedded database takes one server at a time. For more, see docs/replicas.md.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: rackboot}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rackboot}
    spec:
      automountServiceAccountToken: false
      # Their RACKBOOT_* variables would be taken for flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would open the keys to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rackboot
          image: registry.example.com/rackboot:0.1.0
          args: [serve, --config, /etc/rackboot/rackboot.yaml]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          readinessProbe:
            # Not /readyz: this is the only pod, and on a full disk it still boots installed machines.
            httpGet: {path: /healthz, port: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: 8080}
            initialDelaySeconds: 30
          volumeMounts:
            - {name: config, mountPath: /etc/rackboot, readOnly: true}
            - {name: data, mountPath: /var/lib/rackboot}
      volumes:
        - name: config
          configMap: {name: rackboot}
        - name: data
          persistentVolumeClaim: {claimName: rackboot}
