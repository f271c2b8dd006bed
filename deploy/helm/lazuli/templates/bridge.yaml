{{- if .Values.bridge.enabled }}
{{- $env := dict }}
{{- with .Values.bridge.namespaces }}{{ $_ := set $env "LAZULI_NAMESPACES" (join "," .) }}{{ end }}
{{ include "lazuli.deployment" (dict "root" . "name" "kube-bridge" "settings" .Values.bridge "env" $env "kubernetesApi" true) }}
{{- end }}
