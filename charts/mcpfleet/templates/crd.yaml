{{- if .Values.crds.install }}
{{- /* A template, since Helm never upgrades crds/. Kept on uninstall, or every McpService would go with it. */}}
{{- range $path, $_ := .Files.Glob "files/mcp*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
