apiVersion: v1
kind: ServiceAccount
{{ include "mcpfleet.metadata" (dict "root" . "annotations" .Values.serviceAccountAnnotations) }}

{{- range $namespace := .Values.namespaces | default (list "-") }}
{{- $role := dict "root" $ "suffix" "services" "namespace" $namespace "kind" (ternary "ClusterRole" "Role" (eq $namespace "-")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}
{{ include "mcpfleet.metadata" $role }}
rules:
  # What to connect to.
  - {apiGroups: [mcpfleet.dev], resources: [mcpservices], verbs: [get, list, watch]}
  # How it is doing.
  - {apiGroups: [mcpfleet.dev], resources: [mcpservices/status], verbs: [patch]}
  # Calls that wait for approval.
  - {apiGroups: [mcpfleet.dev], resources: [mcpapprovals], verbs: [get, list, create, patch, delete]}
  # People's own logins to servers, encrypted.
  - {apiGroups: [mcpfleet.dev], resources: [mcplogins], verbs: [get, list, watch, create, update, delete]}
  # Whose a kubeconfig user's token is. Expired ones are removed.
  - {apiGroups: [mcpfleet.dev], resources: [mcptokens], verbs: [get, list, watch, delete]}
  # Each change of state.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Values that a spec refers to. Only metadata is watched, to notice a rotation.
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
  {{- if $.Values.rbac.renewLogins }}
  # Refresh tokens of auth.login rotate, and the new one must be stored.
  - {apiGroups: [""], resources: [secrets], verbs: [update]}
  {{- end }}
  # Why a server's Pod is not ready, and whose an address is.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # A server's Deployment: applied server-side, repaired, and deleted when the spec turns to a url.
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  # Its Service, likewise; and whose an address is.
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
  # Its NetworkPolicy, likewise.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
  # Which services a grant may name, so that a listing takes a few access reviews and not one per service.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [list]}
---
{{ include "mcpfleet.binding" $role }}
{{- end }}

{{- $role := dict "root" . "suffix" "reviews" "namespace" "-" "kind" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "mcpfleet.metadata" $role }}
rules:
  # Approved servers. They are cluster-scoped, so a confined operator reads them too.
  - {apiGroups: [mcpfleet.dev], resources: [mcpserviceclasses], verbs: [list, watch]}
  # Who a caller is.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  # What it may call.
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # Which services a grant may name, as with roles.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [list]}
  # Whether the policy that stops forged McpTokens is as it was shipped.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [mcptokens.mcpfleet.dev]
    verbs: [get, list, watch]
  # Whether the API server has read its roles. Until it has, a denial is not taken for a revocation.
  - {nonResourceURLs: [/readyz/informer-sync], verbs: [get]}
---
{{ include "mcpfleet.binding" $role }}

{{- $role := dict "root" . "suffix" "replicas" "kind" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "mcpfleet.metadata" $role }}
rules:
  # Which replica writes, which are alive, which holds a caller's session, and which use a server.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, patch, delete]}
  # Dry runs, which show that the API server refuses a forged McpToken.
  - {apiGroups: [mcpfleet.dev], resources: [mcptokens], verbs: [create]}
  # Users with an McpToken are put in this one binding, to reach the gateway through the API server.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [{{ include "mcpfleet.name" . }}-proxy-callers]
    verbs: [get, patch]
  # Kubernetes asks for this right on the Role of a binding that is changed.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles], resourceNames: [{{ include "mcpfleet.name" . }}-proxy], verbs: [bind]}
  # The encrypted catalogues of servers that are scaled to zero.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, patch, delete]}
  # How far the rollout of each class has come.
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch, delete]}
  # The first replica makes the signing key. RBAC cannot narrow create by name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  # The others read it.
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "mcpfleet.name" . }}-key], verbs: [get]}
---
{{ include "mcpfleet.binding" $role }}
