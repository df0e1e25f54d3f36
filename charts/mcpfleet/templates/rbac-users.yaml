{{- $name := include "mcpfleet.name" . }}
{{- $aggregate := "rbac.authorization.k8s.io/aggregate-to" -}}
# Bind this to an agent or a person with a RoleBinding. A ClusterRoleBinding would open every namespace's tools to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "mcpfleet.metadata" (dict "root" . "suffix" "caller" "namespace" "-") }}
rules:
  # Listing and using tools.
  - {apiGroups: [mcpfleet.dev], resources: [mcpservices/call], verbs: [create]}
  # A person's own token for the gateway.
  - {apiGroups: [mcpfleet.dev], resources: [mcptokens], verbs: [create]}
  # The REST view.
  - {apiGroups: [mcpfleet.dev], resources: [mcpservices], verbs: [get, list]}
---
# Bind this with a ClusterRoleBinding, for kubectl. With only a RoleBinding, people see classes through the gateway.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "mcpfleet.metadata" (dict "root" . "suffix" "class-reader" "namespace" "-") }}
rules:
  # The approved servers.
  - {apiGroups: [mcpfleet.dev], resources: [mcpserviceclasses], verbs: [get, list, watch]}
{{- if .Values.rbac.aggregate }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "mcpfleet.metadata" (dict "root" . "suffix" "view" "namespace" "-" "labels" (dict (print $aggregate "-view") "true")) }}
rules:
  # Viewers see services and their status, and cannot call them.
  - {apiGroups: [mcpfleet.dev], resources: [mcpservices], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "mcpfleet.metadata" (dict "root" . "suffix" "edit" "namespace" "-" "labels" (dict (print $aggregate "-edit") "true" (print $aggregate "-admin") "true")) }}
rules:
  # Editors can already read the namespace's Secrets and run Pods in it.
  - apiGroups: [mcpfleet.dev]
    resources: [mcpservices]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  # Only the operator writes these, and their arguments are encrypted.
  - {apiGroups: [mcpfleet.dev], resources: [mcpapprovals], verbs: [get, list, watch]}
  # The tokens in these are encrypted. Deleting one logs its person out.
  - {apiGroups: [mcpfleet.dev], resources: [mcplogins], verbs: [get, list, watch, delete]}
  # An admin can grant only the rights that they hold.
  - {apiGroups: [mcpfleet.dev], resources: [mcpservices/call, mcpservices/borrow, mcptokens], verbs: [create]}
{{- end }}
{{- /* `helm upgrade --reuse-values` carries system:authenticated over from the defaults of 0.1.0. */}}
{{- $people := list }}
{{- range .Values.rbac.proxySubjects }}
{{- if ne .name "system:authenticated" }}
{{- $people = append $people . }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "mcpfleet.metadata" (dict "root" $ "suffix" "proxy") }}
rules:
  # The CLI, SDK and console reach the gateway's port, and no other, from outside the cluster.
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["{{ include "mcpfleet.scheme" $ }}:{{ $name }}:{{ $.Values.service.port }}"]
    verbs: [get, create, delete]
  # The leader's Lease tells them whether the stored status is current.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get]}
---
# The operator keeps the users who have an McpToken in its subjects.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "mcpfleet.metadata" (dict "root" $ "suffix" "proxy-callers") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-proxy}
{{- with $people }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "mcpfleet.metadata" (dict "root" $ "suffix" "proxy") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-proxy}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- if .Values.rbac.discovery }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mcpfleet-discovery
  labels:
    {{- include "mcpfleet.labels" . | nindent 4 }}
  annotations:
    mcpfleet.dev/endpoint: {{ include "mcpfleet.endpoint" . | quote }}
rules:
  # An agent that may only call cannot read status.endpoint, so the SDK reads the annotation above.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [mcpfleet-discovery], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mcpfleet-discovery
  labels:
    {{- include "mcpfleet.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mcpfleet-discovery}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts"}
  {{- range $people }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
