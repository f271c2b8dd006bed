{{- define "lazuli.nats.tls" -}}
cert_file: "/etc/nats-tls/tls.crt"
key_file: "/etc/nats-tls/tls.key"
{{- end }}

{{- define "lazuli.nats.conf" -}}
{{- $nats := .Values.nats -}}
server_name: $POD_NAME
listen: "0.0.0.0:4222"
http: "0.0.0.0:8222"
{{- if $nats.tls.secret }}
tls {
  {{- include "lazuli.nats.tls" . | nindent 2 }}
}
{{- end }}

jetstream {
  store_dir: "/var/lib/nats"
  # By default NATS acknowledges a write up to two minutes before it reaches the disk.
  sync_interval: always
}
{{- if gt (int $nats.replicas) 1 }}

cluster {
  name: lazuli
  listen: "0.0.0.0:6222"
  # Clients know every server by name. A pod's address would go stale, and no certificate covers it.
  no_advertise: true
  authorization {
    user: lazuli-route
    password: $PASSWORD_LAZULI_ROUTE
    timeout: 5
  }
  routes: [
    {{- range until (int $nats.replicas) }}
    $ROUTE_{{ . }}
    {{- end }}
  ]
  {{- if $nats.tls.secret }}
  tls {
    {{- include "lazuli.nats.tls" . | nindent 4 }}
    ca_file: "/etc/nats-tls/ca.crt"
  }
  {{- end }}
}
{{- end }}
{{- if $nats.auth.enabled }}

{{ include "lazuli.nats.accounts" . }}
{{- end }}
{{- end }}

{{- if not .Values.nats.external.url }}
{{- $nats := .Values.nats }}
{{- $self := dict "root" . "name" "nats" "settings" $nats }}
{{- $name := include "lazuli.name" $self }}
{{- /* Kubernetes would accept either change, and the stored stacks would be out of reach. */}}
{{- with get ((lookup "v1" "ConfigMap" .Release.Namespace $name).data | default dict) "nats.conf" }}
{{- $servers := regexFindAll "[$]ROUTE_" . -1 | len | max 1 }}
{{- if ne (int $servers) (int $nats.replicas) }}
{{- fail (printf "nats.replicas is fixed at install, as %d: see docs/deploy.md" $servers) }}
{{- end }}
{{- if ne (contains "accounts {" .) $nats.auth.enabled }}
{{- fail (printf "nats.auth.enabled is fixed at install, as %t: see docs/deploy.md" (not $nats.auth.enabled)) }}
{{- end }}
{{- end }}
{{- $users := list "lazuli-route" }}
{{- if $nats.auth.enabled }}
{{- $users = concat $users (include "lazuli.nats.users" . | fromJsonArray) }}
{{- end }}
{{- if not $nats.auth.existingSecret }}
{{ include "lazuli.generatedSecret" (dict "root" . "name" "nats-auth" "keys" $users) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lazuli.metadata" $self | nindent 2 }}
data:
  nats.conf: |
    {{- include "lazuli.nats.conf" . | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "lazuli.metadata" $self | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  {{- include "lazuli.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "lazuli.selector" $self | nindent 4 }}
  ports:
    - {name: client, port: 4222, targetPort: client, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lazuli.labels" $self | nindent 4 }}
spec:
  clusterIP: None
  # A server is not ready until it has found the others.
  publishNotReadyAddresses: true
  selector:
    {{- include "lazuli.selector" $self | nindent 4 }}
  ports:
    - {name: client, port: 4222, targetPort: client, appProtocol: tcp}
    - {name: route, port: 6222, targetPort: route, appProtocol: tcp}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "lazuli.metadata" $self | nindent 2 }}
spec:
  serviceName: {{ $name }}-headless
  replicas: {{ $nats.replicas }}
  # The first server is ready only with a majority, so all start at once. Updates still go one by one.
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels:
      {{- include "lazuli.selector" $self | nindent 6 }}
  template:
    metadata:
      # Without the chart's version, so that an upgrade of Lazuli alone restarts no server.
      labels:
        {{- include "lazuli.selector" $self | nindent 8 }}
      annotations:
        {{- dict "checksum/config" (include "lazuli.nats.conf" . | sha256sum) | merge (deepCopy $nats.podAnnotations) | toYaml | nindent 8 }}
    spec:
      {{- include "lazuli.podSpec" $self | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: nats
          image: {{ printf "%s:%s" $nats.image.repository $nats.image.tag | quote }}
          imagePullPolicy: {{ $nats.image.pullPolicy }}
          command: [nats-server, --config, /etc/nats/nats.conf]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- range $users }}
            - name: PASSWORD_{{ upper . | replace "-" "_" }}
              valueFrom: {{ include "lazuli.secretKey" (list (include "lazuli.nats.secret" $) .) }}
            {{- end }}
            {{- range $index, $host := include "lazuli.nats.hosts" . | splitList " " }}
            - name: ROUTE_{{ $index }}
              value: '"nats://lazuli-route:$(PASSWORD_LAZULI_ROUTE)@{{ $host }}:6222"'
            {{- end }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # This one passes once every stream has caught up, which holds a rolling update back until then.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            periodSeconds: 30
            timeoutSeconds: 5
          resources: {{ toJson $nats.resources }}
          securityContext:
            {{- include "lazuli.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /var/lib/nats}
            {{- if $nats.tls.secret }}
            - {name: tls, mountPath: /etc/nats-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- with $nats.tls.secret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $nats.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $nats.storage.size }}}
---
{{ include "lazuli.disruptionBudget" $self }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "lazuli.metadata" $self | nindent 2 }}
spec:
  {{- $servers := dict "matchLabels" (include "lazuli.selector" $self | fromYaml) }}
  {{- $release := dict "matchLabels" (omit $servers.matchLabels "app.kubernetes.io/component") }}
  podSelector: {{ toJson $servers }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 4222}]
      from: {{ prepend .Values.networkPolicy.natsFrom (dict "podSelector" $release) | toJson }}
    - ports: [{port: 6222}]
      from: [{podSelector: {{ toJson $servers }}}]
  egress:
    {{- include "lazuli.dnsEgress" . | nindent 4 }}
    - ports: [{port: 6222}]
      to: [{podSelector: {{ toJson $servers }}}]
{{- end }}
{{- end }}
