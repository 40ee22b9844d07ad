apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "profdrain.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "profdrain.labels" . | nindent 4 }}
data:
  config.toml: | {{- include "profdrain.config" . | trim | nindent 4 }}
