# In place of daemonset.yaml: a daemon for each GPU, on the nodes that have eight. A client pod mounts
# the host's /run/fp8d, lists 7008 under supplementalGroups, and sets hostPID, hostIPC and
# FP8D_SERVER=local. Each runAsUser is a tenant.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fp8d-8-gpus
  labels:
    app.kubernetes.io/name: fp8d-8-gpus
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fp8d-8-gpus
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fp8d-8-gpus
    spec:
      automountServiceAccountToken: false
      # CUDA IPC needs the clients' PID namespace, and for events their /dev/shm.
      hostPID: true
      hostIPC: true
      runtimeClassName: nvidia
      terminationGracePeriodSeconds: 300
      nodeSelector:
        nvidia.com/gpu.count: "8"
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
      # No container claims nvidia.com/gpu, which would keep the clients' pods off that GPU.
      containers:
        - &daemon
          name: gpu0
          args: [--socket, /run/fp8d/fp8d@0.sock, --state-dir, /var/lib/fp8d/gpu0,
                 --metrics, "0.0.0.0:9708", --device, "cuda:0", --max-resident, 16G]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: "0"}
            - {name: FP8D_SERVER, value: "unix:/run/fp8d/fp8d@0.sock"}
          ports: [{name: metrics0, containerPort: 9708}]
          image: fp8d:0.2.0
          # It answers once the GPU is open and the state is restored.
          startupProbe:
            exec: &status {command: [fp8, status, --json]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          livenessProbe:
            exec: *status
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests:
              cpu: "1"
              memory: 4Gi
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
        - <<: *daemon
          name: gpu1
          args: [--socket, /run/fp8d/fp8d@1.sock, --state-dir, /var/lib/fp8d/gpu1,
                 --metrics, "0.0.0.0:9709", --device, "cuda:0", --max-resident, 16G]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: "1"}
            - {name: FP8D_SERVER, value: "unix:/run/fp8d/fp8d@1.sock"}
          ports: [{name: metrics1, containerPort: 9709}]
        - <<: *daemon
          name: gpu2
          args: [--socket, /run/fp8d/fp8d@2.sock, --state-dir, /var/lib/fp8d/gpu2,
                 --metrics, "0.0.0.0:9710", --device, "cuda:0", --max-resident, 16G]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: "2"}
            - {name: FP8D_SERVER, value: "unix:/run/fp8d/fp8d@2.sock"}
          ports: [{name: metrics2, containerPort: 9710}]
        - <<: *daemon
          name: gpu3
          args: [--socket, /run/fp8d/fp8d@3.sock, --state-dir, /var/lib/fp8d/gpu3,
                 --metrics, "0.0.0.0:9711", --device, "cuda:0", --max-resident, 16G]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: "3"}
            - {name: FP8D_SERVER, value: "unix:/run/fp8d/fp8d@3.sock"}
          ports: [{name: metrics3, containerPort: 9711}]
        - <<: *daemon
          name: gpu4
          args: [--socket, /run/fp8d/fp8d@4.sock, --state-dir, /var/lib/fp8d/gpu4,
                 --metrics, "0.0.0.0:9712", --device, "cuda:0", --max-resident, 16G]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: "4"}
            - {name: FP8D_SERVER, value: "unix:/run/fp8d/fp8d@4.sock"}
          ports: [{name: metrics4, containerPort: 9712}]
        - <<: *daemon
          name: gpu5
          args: [--socket, /run/fp8d/fp8d@5.sock, --state-dir, /var/lib/fp8d/gpu5,
                 --metrics, "0.0.0.0:9713", --device, "cuda:0", --max-resident, 16G]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: "5"}
            - {name: FP8D_SERVER, value: "unix:/run/fp8d/fp8d@5.sock"}
          ports: [{name: metrics5, containerPort: 9713}]
        - <<: *daemon
          name: gpu6
          args: [--socket, /run/fp8d/fp8d@6.sock, --state-dir, /var/lib/fp8d/gpu6,
                 --metrics, "0.0.0.0:9714", --device, "cuda:0", --max-resident, 16G]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: "6"}
            - {name: FP8D_SERVER, value: "unix:/run/fp8d/fp8d@6.sock"}
          ports: [{name: metrics6, containerPort: 9714}]
        - <<: *daemon
          name: gpu7
          args: [--socket, /run/fp8d/fp8d@7.sock, --state-dir, /var/lib/fp8d/gpu7,
                 --metrics, "0.0.0.0:9715", --device, "cuda:0", --max-resident, 16G]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: "7"}
            - {name: FP8D_SERVER, value: "unix:/run/fp8d/fp8d@7.sock"}
          ports: [{name: metrics7, containerPort: 9715}]
      volumes:
        - name: socket
          hostPath: {path: /run/fp8d, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/fp8d, type: DirectoryOrCreate}
