{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "lazuli.metadata" (dict "root" . "name" "metrics" "labels" $monitoring.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lazuli
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: NotIn, values: [nats]}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: {{ quote $monitoring.podMonitor.interval }}}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "lazuli.metadata" (dict "root" . "name" "alerts" "labels" $monitoring.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lazuli.metadata" (dict "root" . "name" "dashboard" "labels" $monitoring.dashboard.labels) | nindent 2 }}
data:
  lazuli.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
