{{- /* Both route every path: sign-in needs /.well-known, /authorize and others beside /agents. */}}
{{- if (.Values.ingress).enabled }}
{{- $host := required "ingress.enabled needs ingress.host" .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "mcpfleet.metadata" (dict "root" . "annotations" .Values.ingress.annotations) }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with (.Values.ingress.tls).secretName }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "mcpfleet.name" . }}
                port: {number: {{ .Values.service.port }}}
{{- end }}
{{- if (.Values.httpRoute).enabled }}
{{- if not (and .Values.httpRoute.parentRefs .Values.httpRoute.hostnames) }}
{{- fail "httpRoute.enabled needs httpRoute.parentRefs and httpRoute.hostnames" }}
{{- end }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
{{ include "mcpfleet.metadata" (dict "root" . "annotations" .Values.httpRoute.annotations) }}
spec:
  parentRefs: {{ toJson .Values.httpRoute.parentRefs }}
  hostnames: {{ toJson .Values.httpRoute.hostnames }}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /}
      backendRefs:
        - {group: "", kind: Service, name: {{ include "mcpfleet.name" . }}, port: {{ .Values.service.port }}, weight: 1}
      {{- with .Values.httpRoute.timeouts }}
      timeouts: {{ toJson . }}
      {{- end }}
{{- end }}
