apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "rdmacg.labels" . | nindent 4 }}
data:
  {{- if kindIs "string" .Values.policy }}
  policy.json: {{ toJson .Values.policy }}
  {{- else }}
  policy.json: |
    {{- .Values.policy | default dict | toPrettyJson | nindent 4 }}
  {{- end }}
