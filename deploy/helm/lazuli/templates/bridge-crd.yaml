{{- /* Not under crds/, which Helm never upgrades. Its own annotation keeps it when the chart goes. */ -}}
{{- if and .Values.bridge.enabled .Values.bridge.installCrd }}
{{ .Files.Get "files/stack-crd.yaml" }}
{{- end }}
