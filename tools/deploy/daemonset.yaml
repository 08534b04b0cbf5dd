# Set the image, then:
#   kubectl apply -f daemonset.yaml
#   kubectl -n profbpf create secret generic profbpf --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Namespace
metadata:
  name: profbpf
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: profbpf
  namespace: profbpf
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: profbpf
  template:
    metadata:
      labels:
        app.kubernetes.io/name: profbpf
    spec:
      hostPID: true
      automountServiceAccountToken: false
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      containers:
        - name: profbpf
          image: profbpf
          # Every port-forward looks like root, and so do most pods' trainers: no gRPC, and HTTP
          # only on the pod's own address, where it needs the token.
          args:
            - serve
            - --listen=[$(POD_IP)]:9013
            - --token-file=/etc/profbpf/token
            - --capture-listen=off
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: TMPDIR
              value: /scratch
          ports:
            - name: http
              containerPort: 9013
          livenessProbe:
            tcpSocket:
              port: http
          # Runtimes' AppArmor and SELinux profiles forbid reading other containers' processes.
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          volumeMounts:
            - name: token
              mountPath: /etc/profbpf
              readOnly: true
            - name: captures
              mountPath: /var/lib/profbpf
            - name: scratch
              mountPath: /scratch
            - name: sites
              mountPath: /run # an emptyDir is open to all, which the cache in /run/profbpf refuses
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
      volumes:
        - name: token
          secret:
            secretName: profbpf
            defaultMode: 0400
        - name: sites
          emptyDir: {}
        - name: captures
          hostPath:
            path: /var/lib/profbpf
            type: DirectoryOrCreate
        - name: scratch
          emptyDir: {}
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
