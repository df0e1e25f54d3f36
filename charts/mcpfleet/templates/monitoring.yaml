{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "mcpfleet.metadata" (dict "root" $ "labels" .labels) }}
spec:
  selector:
    matchLabels:
      {{- include "mcpfleet.selector" $ | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ .interval }}
      # Or a service's namespace label would become exported_namespace.
      honorLabels: true
{{- end }}
{{- end }}

{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
{{- $rules := $.Files.Get "files/rules.yaml" | fromYaml }}
{{- $url := .runbookUrl }}
{{- $identity := list "namespace" "name" }}
{{- range $.Values.monitoring.infoLabels }}
{{- $identity = append $identity (print "label_" (regexReplaceAll "[^a-zA-Z0-9_]" . "_")) }}
{{- end }}
{{- range $rules.groups }}
{{- range .rules }}
{{- if eq (.record | default "") "mcpfleet:service_info" }}
{{- $_ := set . "expr" (replace "namespace, name" (join ", " $identity) .expr) }}
{{- else if and .alert $url }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $url (lower .alert)) }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "mcpfleet.metadata" (dict "root" $ "labels" .labels) }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "mcpfleet.metadata" (dict "root" $ "suffix" "dashboard" "namespace" .namespace "labels" .labels "annotations" .annotations) }}
data:
  mcpfleet.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.allowFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "mcpfleet.metadata" (dict "root" $) }}
spec:
  podSelector:
    matchLabels:
      {{- include "mcpfleet.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Istio's ambient mode carries all traffic on port 15008, and sends probes from these two addresses.
    - ports: [{port: 8080, protocol: TCP}, {port: 15008, protocol: TCP}]
    - ports: [{port: 9090, protocol: TCP}]
      from:
        - ipBlock: {cidr: 169.254.7.127/32}
        - ipBlock: {cidr: "fd16:9254:7127:1337:ffff:ffff:ffff:ffff/128"}
    - ports: [{port: 9090, protocol: TCP}]
      from:
        {{- toYaml . | nindent 8 }}
{{- end }}
