# One daemon on each GPU node, for its first GPU. A client pod mounts the host's /run/fp8d, lists 7008
# under supplementalGroups and sets FP8D_SERVER=unix:/run/fp8d/fp8d.sock. For device tensors it also
# sets hostPID and hostIPC. Each runAsUser is a tenant.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fp8d
  labels:
    app.kubernetes.io/name: fp8d
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fp8d
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fp8d
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9708"
    spec:
      automountServiceAccountToken: false
      # CUDA IPC needs the clients' PID namespace, and for events their /dev/shm.
      hostPID: true
      hostIPC: true
      runtimeClassName: nvidia
      terminationGracePeriodSeconds: 300
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The kubelet makes host folders as root.
        - name: own-folders
          image: fp8d:0.2.0
          command: [chown, "7008:7008", /run/fp8d, /var/lib/fp8d]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          volumeMounts: &mounts
            - name: socket
              mountPath: /run/fp8d
            - name: state
              mountPath: /var/lib/fp8d
      containers:
        - name: fp8d
          image: fp8d:0.2.0
          args: [--device, "cuda:0", --metrics, "0.0.0.0:9708", --state-dir, /var/lib/fp8d,
                 --max-resident, 16G]
          # A claim of nvidia.com/gpu would keep the clients' pods off that GPU.
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: "0"}
          ports:
            - name: metrics
              containerPort: 9708
          # /healthz answers once the GPU is open and the state is restored.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
          # This one passes through the socket, the loop and the engine.
          livenessProbe:
            exec:
              command: [fp8, status, --json]
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests:
              cpu: "2"
              memory: 8Gi
            limits:
              memory: 32Gi
          securityContext:
            runAsNonRoot: true
            runAsUser: 7008
            runAsGroup: 7008
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts: *mounts
      volumes:
        - name: socket
          hostPath: {path: /run/fp8d, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/fp8d, type: DirectoryOrCreate}
