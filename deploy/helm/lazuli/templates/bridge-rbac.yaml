{{- if .Values.bridge.enabled }}
{{- $self := dict "root" . "name" "kube-bridge" }}
{{- $account := include "lazuli.name" $self }}
{{- /* Releases of one name in two namespaces must not share a role. */}}
{{- $name := printf "%s.%s" $account .Release.Namespace }}

{{- $rules := list
  (dict "apiGroups" (list "lazuli.dev") "resources" (list "stacks") "verbs" (list "get" "list" "watch" "patch"))
  (dict "apiGroups" (list "lazuli.dev") "resources" (list "stacks/status") "verbs" (list "update")) }}
{{- if .Values.bridge.kubeconfigSecrets }}
{{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "get" "create" "update" "delete")) }}
{{- end }}
{{- /* To tell the removal of the CRD from the deletion of a Stack. */}}
{{- $crd := dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "resourceNames" (list "stacks.lazuli.dev") "verbs" (list "get") }}

{{- $roles := list (dict "kind" "ClusterRole" "rules" (ternary (append $rules $crd) (list $crd) (empty .Values.bridge.namespaces))) }}
{{- range uniq .Values.bridge.namespaces }}
{{- $roles = append $roles (dict "kind" "Role" "namespace" . "rules" $rules) }}
{{- end }}

{{- range $roles }}
{{- $metadata := merge (dict "name" $name "labels" (include "lazuli.labels" $self | fromYaml)) (pick . "namespace") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
