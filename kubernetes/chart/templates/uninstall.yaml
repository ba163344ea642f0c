# The meter outlives its pod on purpose, and a pod cannot tell an update from an uninstall.
# So after an uninstall, a DaemonSet unloads it on each node, and a Job waits for that.
{{- $name := printf "%s-unload" .Release.Name }}
{{- define "rdmacg.hook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  {{- include "rdmacg.hook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  {{- include "rdmacg.hook" 0 | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ $name }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  {{- include "rdmacg.hook" 1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  {{- include "rdmacg.hook" 2 | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ $name }}}
    spec:
      {{- include "rdmacg.placement" . | nindent 6 }}
      hostPID: true
      hostNetwork: true
      containers:
        - name: unload
          {{- include "rdmacg.image" . | nindent 10 }}
          command: [rdmacg-pod, unload]
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          readinessProbe:
            exec: {command: [sh, -c, "[ -e /run/pod/done ]"]}
            periodSeconds: 2
            timeoutSeconds: 10
          volumeMounts:
            - {name: pod, mountPath: /run/pod}
            - {name: runtime, mountPath: /run/rdmacg}
            - {name: bpf, mountPath: /sys/fs/bpf}
      volumes:
        - {name: pod, emptyDir: {}}
        - {name: runtime, hostPath: {path: /run/rdmacg, type: DirectoryOrCreate}}
        - {name: bpf, hostPath: {path: /sys/fs/bpf, type: Directory}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  {{- include "rdmacg.hook" 3 | nindent 2 }}
spec:
  template:
    spec:
      {{- include "rdmacg.placement" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      hostNetwork: true
      containers:
        - name: await
          {{- include "rdmacg.image" . | nindent 10 }}
          command: [rdmacg-agent, --credentials=/credentials, --await={{ .Release.Namespace }}/{{ $name }}]
          {{- include "rdmacg.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: token, mountPath: /credentials, readOnly: true}
      volumes:
        - {{- include "rdmacg.token" . | nindent 10 }}
