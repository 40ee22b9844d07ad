{{- $repository := required "set image.repository to where you have pushed profdrain's image" .Values.image.repository }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "profdrain.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "profdrain.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "profdrain.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      # A process has one tracer, so a node's old daemon must end before its new one starts.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "profdrain.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ include "profdrain.config" . | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metrics.port | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      hostPID: true
      serviceAccountName: {{ include "profdrain.serviceAccount" . | quote }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- pick .Values "affinity" "imagePullSecrets" "nodeSelector" "terminationGracePeriodSeconds" "tolerations" | toYaml | nindent 6 }}
      containers:
        - name: profdrain
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - daemon
            - --config=/etc/profdrain/config.toml
            - --host-name=$(NODE_NAME)
            - {{ printf "--metrics=%s:%v" .Values.metrics.address .Values.metrics.port | quote }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with .Values.credentialsSecret }}
          envFrom:
            - secretRef:
                name: {{ quote . }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          # Ten minutes to go through a busy node's processes and its folder.
          startupProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 3
            # A stuck daemon does not heed SIGTERM, and the processes that it traces wait for it.
            terminationGracePeriodSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          {{- pick .Values "resources" "securityContext" | toYaml | nindent 10 }}
          volumeMounts:
            - { name: profiles, mountPath: /var/lib/profdrain }
            - { name: config, mountPath: /etc/profdrain, readOnly: true }
            - { name: socket, mountPath: /run/profdrain }
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: profiles
          hostPath:
            path: {{ .Values.hostFolder | quote }}
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: {{ include "profdrain.name" . }}
        - name: socket
          emptyDir: { medium: Memory, sizeLimit: 1Mi }
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
