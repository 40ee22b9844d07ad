{{- if .Values.metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "profdrain.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "profdrain.labels" . | nindent 4 }}
    {{- with .Values.metrics.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "profdrain.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
