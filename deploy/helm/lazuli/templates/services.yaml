{{- $env := dict "LAZULI_INSTALLATION" .Values.installation }}
{{ include "lazuli.deployment" (dict "root" . "name" "coordinator" "settings" .Values.services.coordinator "env" $env "identities" true "webhook" .Values.webhook.enabled) }}
{{- range list "network" "nic" "private-dns" "managed-cluster" }}
---
{{ include "lazuli.deployment" (dict "root" $ "name" . "settings" (get $.Values.services .) "identities" true "azure" true) }}
{{- end }}
{{- with .Values.identities }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lazuli.metadata" (dict "root" $ "name" "identities") | nindent 2 }}
data:
  identities.yaml: |
    {{- dict "identities" . | toYaml | nindent 4 }}
{{- end }}
