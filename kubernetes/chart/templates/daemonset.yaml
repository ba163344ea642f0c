# docs/security.md gives the reason for each right.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "rdmacg.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "rdmacg.labels" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ toJson .Values.maxUnavailable }}}
  template:
    metadata:
      labels: {{- include "rdmacg.labels" . | nindent 8 }}
      annotations: {kubectl.kubernetes.io/default-container: daemon}
    spec:
      {{- include "rdmacg.placement" . | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}
      hostPID: true
      hostNetwork: true
      containers:
        - name: daemon
          {{- include "rdmacg.image" . | nindent 10 }}
          command: [rdmacg-pod, daemon, --history-days, {{ int .Values.historyDays | quote }}]
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          # The default is in /dev, which is the node's here.
          terminationMessagePath: /run/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: LANG, value: C.UTF-8}
            - {name: SQLITE_TMPDIR, value: /var/lib/rdmacg}
          resources: {{ toJson .Values.resources.daemon }}
          livenessProbe:
            exec: {command: [sh, -c, "[ -e /run/pod/done ] || exec rdmactl __ping"]}
            # Loading the meter can take three minutes.
            initialDelaySeconds: 180
            periodSeconds: 60
            timeoutSeconds: 40
          volumeMounts:
            - {name: scratch, mountPath: /run}
            - {name: pod, mountPath: /run/pod}
            - {name: runtime, mountPath: /run/rdmacg}
            - {name: state, mountPath: /var/lib/rdmacg}
            - {name: policy, mountPath: /etc/rdmacg, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: bpf, mountPath: /sys/fs/bpf}
            - {name: dev, mountPath: /dev}
        - name: agent
          {{- include "rdmacg.image" . | nindent 10 }}
          command:
            - rdmacg-agent
            - --node=$(NODE)
            - --address=$(ADDRESS)
            - --port={{ int .Values.metrics.port }}
            - --credentials=/credentials
            - --policy=/etc/rdmacg/policy.json
            - --daemon-flag=/run/pod/daemon
            - --pod={{ .Release.Namespace }}/$(POD)
            - --pod-uid=$(POD_UID)
          {{- include "rdmacg.unprivileged" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
          resources: {{ toJson .Values.resources.agent }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 60
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
          volumeMounts:
            - {name: pod, mountPath: /run/pod, readOnly: true}
            - {name: runtime, mountPath: /run/rdmacg}
            - {name: policy, mountPath: /etc/rdmacg, readOnly: true}
            - {name: token, mountPath: /credentials, readOnly: true}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: pod, emptyDir: {}}
        - {name: runtime, hostPath: {path: /run/rdmacg, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/rdmacg, type: DirectoryOrCreate}}
        - {name: policy, configMap: {name: {{ .Release.Name }}}}
        - {name: pod-logs, hostPath: {path: {{ quote .Values.podLogsDir }}, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: bpf, hostPath: {path: /sys/fs/bpf, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {{- include "rdmacg.token" . | nindent 10 }}
