{{- $policy := .Values.policy | default dict }}

{{- /* Takes root and suffix. An update that leaves the spec alone passes, so older services can still be managed. */}}
{{- define "mcpfleet.admission" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "mcpfleet.metadata" (dict "root" .root "suffix" .suffix "namespace" "-") }}
spec:
  policyName: {{ include "mcpfleet.name" .root }}-{{ .suffix }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "mcpfleet.metadata" (dict "root" .root "suffix" .suffix "namespace" "-") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # Writes of a spec. Status and deletion are not checked.
      - {apiGroups: [mcpfleet.dev], apiVersions: ["*"], resources: [mcpservices], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: spec-changes
      expression: oldObject == null || object.spec != oldObject.spec
    {{- with .root.Values.namespaces }}
    - name: served
      expression: {{ printf "request.namespace in %s" (toJson .) | quote }}
    {{- end }}
    {{- with .root.Values.policy.exemptNamespaces }}
    - name: not-exempt
      expression: {{ printf "!(request.namespace in %s)" (toJson .) | quote }}
    {{- end }}
{{- end }}

{{- if $policy.requireClass }}
---
{{ include "mcpfleet.admission" (dict "root" . "suffix" "require-class") }}
  validations:
    - expression: has(object.spec.className) || has(object.spec.serviceRef)
      reason: Forbidden
      message: >-
        this cluster runs only approved servers, so set spec.className.
        `mcpfleet classes` lists them, and `mcpfleet add CLASS` adds one
{{- end }}

{{- with $policy.allowedImages }}
{{- /* Before the first slash, * matches no slash, or *.example.com/* would match other.test/a.example.com/b. */}}
{{- $patterns := list }}
{{- range . }}
{{- $parts := splitn "/" 2 (regexReplaceAll "/$" . "/*") }}
{{- $pattern := regexQuoteMeta $parts._0 | replace "\\*" "[^/]*" }}
{{- with $parts._1 }}
{{- $pattern = print $pattern "/" (regexQuoteMeta . | replace "\\*" ".*") }}
{{- end }}
{{- $patterns = append $patterns (ternary ".*" $pattern (eq . "*")) }}
{{- end }}
{{- $allowed := printf "^(%s)(:[\\w.-]+)?(@sha256:[0-9a-f]{64})?$" (join "|" $patterns) }}
{{- $own := include "mcpfleet.image" $ }}
---
{{ include "mcpfleet.admission" (dict "root" $ "suffix" "allowed-images") }}
  variables:
    - name: spec
      expression: dyn(object.spec)
    - name: pod
      expression: >-
        has(variables.spec.podTemplate) && has(variables.spec.podTemplate.spec) &&
        variables.spec.podTemplate.spec != null ? variables.spec.podTemplate.spec : dyn({})
    {{- range list "containers" "initContainers" "ephemeralContainers" "volumes" }}
    - name: {{ . }}
      expression: "has(variables.pod.{{ . }}) && variables.pod.{{ . }} != null ? variables.pod.{{ . }} : dyn([])"
    {{- end }}
    - name: all
      expression: variables.containers + variables.initContainers + variables.ephemeralContainers
    - name: server
      expression: >-
        has(variables.spec.image) ? [string(variables.spec.image)] :
        has(variables.spec.command) ? [{{ $.Values.runnerImage | default $own | toJson }}] : []
    - name: named
      expression: >-
        variables.all.filter(c, has(c.image) && c.image != null).map(c, string(c.image)) +
        variables.volumes.filter(v, has(v.image) && v.image != null).map(v, string(v.image.reference))
    # The bridge and the shim run mcpfleet's image, which has npx. To change more than their size is to run it.
    - name: changed
      expression: >-
        variables.all.filter(c, (!has(c.image) || c.image == null) && c.name != 'server' &&
        c.exists(field, !(field in ['name', 'resources', 'securityContext', 'imagePullPolicy'])))
        .map(c, {{ toJson $own }})
    - name: refused
      expression: {{ printf "(variables.server + variables.named + variables.changed).filter(image, !image.matches(%s))" (toJson $allowed) | quote }}
  validations:
    - expression: size(variables.refused) == 0
      reason: Forbidden
      {{- $advice := printf "This cluster allows only %s, and the classes that `mcpfleet classes` lists" (join ", " .) }}
      message: {{ printf "an image is not allowed. %s" $advice | quote }}
      messageExpression: >-
        'the image ' + variables.refused[0] + ' is not allowed' +
        (has(variables.spec.command) && !has(variables.spec.image) && variables.refused[0] in variables.server ?
        ', and a command with no image runs in it. ' : '. ') + {{ toJson $advice }}
{{- end }}
