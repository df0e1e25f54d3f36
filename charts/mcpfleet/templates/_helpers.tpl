{{- define "mcpfleet.name" -}}
{{- ternary .Release.Name (printf "%s-mcpfleet" .Release.Name) (contains "mcpfleet" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{/* Servers' NetworkPolicies admit Pods by the first label. */}}
{{- define "mcpfleet.selector" -}}
app.kubernetes.io/name: mcpfleet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "mcpfleet.labels" -}}
{{ include "mcpfleet.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Takes root, and optionally suffix, namespace ("-" for none), labels and annotations. */}}
{{- define "mcpfleet.metadata" -}}
metadata:
  name: {{ include "mcpfleet.name" .root }}{{ with .suffix }}-{{ . }}{{ end }}
  {{- if ne (.namespace | default "") "-" }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- merge (include "mcpfleet.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{- define "mcpfleet.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ if kindIs "float64" .tag }}{{ int64 .tag }}{{ else }}{{ toString .tag | default $.Chart.AppVersion }}{{ end }}{{ end }}
{{- end -}}
{{- end -}}

{{- define "mcpfleet.scheme" -}}
{{ if .Values.gateway.tls.secretName }}https{{ else }}http{{ end }}
{{- end -}}

{{- define "mcpfleet.endpoint" -}}
{{- $service := printf "%s://%s.%s.svc:%v" (include "mcpfleet.scheme" .) (include "mcpfleet.name" .) .Release.Namespace .Values.service.port -}}
{{- $host := "" -}}
{{- if (.Values.ingress).enabled }}{{ $host = .Values.ingress.host }}{{ else if (.Values.httpRoute).enabled }}{{ $host = first (.Values.httpRoute.hostnames | default (list "")) }}{{ end -}}
{{ .Values.gateway.endpoint | default (and $host (print "https://" $host)) | default $service | trimSuffix "/" }}
{{- end -}}

{{/* The operator's arguments for company sign-in. */}}
{{- define "mcpfleet.oidcArgs" -}}
{{- $oidc := .Values.oidc | default dict }}
{{- if $oidc.issuer }}
{{- if and $oidc.clientId (not (regexMatch "^https://[^/]+$" (include "mcpfleet.endpoint" .))) }}
{{- fail "oidc.clientId needs the https URL at which people reach the gateway: set ingress, httpRoute or gateway.endpoint, with no path" }}
{{- end }}
{{- $flags := dict "issuer" $oidc.issuer "client-id" $oidc.clientId "audience" $oidc.audience "username-claim" $oidc.usernameClaim "groups-claim" $oidc.groupsClaim "prefix" $oidc.prefix "scopes" (join " " $oidc.scopes) "ca-file" (and $oidc.caConfigMap "/etc/mcpfleet/oidc/ca.crt") }}
{{- range $flag, $value := $flags }}
{{- if or $value (and (has $flag (list "prefix" "groups-claim")) (kindIs "string" $value)) }}
- {{ printf "--oidc-%s=%s" $flag $value | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}
{{- else if or $oidc.clientId $oidc.audience }}
{{- fail "oidc.clientId and oidc.audience need oidc.issuer" }}
{{- end }}
{{- end -}}

{{/* Binds the operator's account to the role of the same name. Takes what mcpfleet.metadata does, and kind. */}}
{{- define "mcpfleet.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ include "mcpfleet.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ include "mcpfleet.name" .root }}-{{ .suffix }}
subjects:
  - kind: ServiceAccount
    name: {{ include "mcpfleet.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}
