apiVersion: v1
kind: Service
{{ include "mcpfleet.metadata" (dict "root" . "annotations" .Values.service.annotations) }}
spec:
  type: {{ .Values.service.type }}
  {{- if eq .Values.service.type "ClusterIP" }}
  {{- /* Some load balancers refuse a Service with both families. */}}
  ipFamilyPolicy: PreferDualStack
  {{- end }}
  selector:
    {{- include "mcpfleet.selector" . | nindent 4 }}
  ports:
    - name: {{ include "mcpfleet.scheme" . }}
      port: {{ .Values.service.port }}
      targetPort: gateway
---
# Replicas forward calls to each other's Pod address. Istio uses mutual TLS for such an address only if a
# headless Service lists it, on a port that is declared as plain TCP.
apiVersion: v1
kind: Service
{{ include "mcpfleet.metadata" (dict "root" . "suffix" "peers") }}
spec:
  clusterIP: None
  # A replica that is starting or draining still serves the sessions that it holds.
  publishNotReadyAddresses: true
  selector:
    {{- include "mcpfleet.selector" . | nindent 4 }}
  ports:
    - {name: tcp-peers, appProtocol: tcp, port: 8080, targetPort: gateway}
---
# Apart from the gateway's, so that exposing that one does not expose every tenant's metrics.
apiVersion: v1
kind: Service
{{ include "mcpfleet.metadata" (dict "root" . "suffix" "metrics" "labels" (dict "app.kubernetes.io/component" "metrics")) }}
spec:
  clusterIP: None
  selector:
    {{- include "mcpfleet.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
