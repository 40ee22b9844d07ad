{{- define "profdrain.name" -}}
{{- $name := ternary .Release.Name (printf "%s-profdrain" .Release.Name) (contains "profdrain" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "profdrain.selector" -}}
app.kubernetes.io/name: profdrain
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "profdrain.labels" -}}
{{ include "profdrain.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "profdrain.serviceAccount" -}}
{{- $account := .Values.serviceAccount -}}
{{- $account.name | default (ternary (include "profdrain.name" .) "default" $account.create) -}}
{{- end }}

{{- define "profdrain.config" -}}
{{- $own := dict "output" "/var/lib/profdrain" "filter" (.Values.filter | default dict) -}}
{{- if .Values.upload -}}
{{- $own = merge $own (pick .Values "upload" "window") -}}
{{- end -}}
{{- merge $own (.Values.config | default dict) | toToml -}}
{{- end }}
