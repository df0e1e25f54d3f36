{{- /* The operator makes the same check when it starts, but Helm would not wait to see that fail. */}}
{{- define "mcpfleet.ipv4" -}}
{{- $number := 0 }}
{{- range splitList "." . }}{{ $number = add (mul $number 256) (atoi .) }}{{ end }}
{{- $number }}
{{- end }}

{{- range $rule := .Values.addressPolicy.deny }}
{{- $parts := splitList "=" (lower $rule) }}
{{- $pattern := last $parts | trimSuffix "." }}
{{- $host := printf "mcp-server.%s.svc" (ternary (first $parts) "default" (eq (len $parts) 2)) }}
{{- $covers := or (eq $pattern "0.0.0.0/0") (regexMatch (printf "^%s$" (regexQuoteMeta $pattern | replace "\\*" ".*")) $host) }}
{{- if and (not $covers) (regexMatch "^[0-9.]+/[0-9]+$" $pattern) }}
{{- $address := dig "spec" "clusterIP" "" (lookup "v1" "Service" "default" "kubernetes") }}
{{- if contains "." $address }}
{{- $size := 1 }}
{{- range until (int (sub 32 (atoi (base $pattern)))) }}{{ $size = mul $size 2 }}{{ end }}
{{- $covers = eq (div (include "mcpfleet.ipv4" $address) $size) (div (include "mcpfleet.ipv4" (dir $pattern)) $size) }}
{{- end }}
{{- end }}
{{- if $covers }}
{{- fail (printf "addressPolicy.deny has %s, which covers the cluster's Services, so no server's Pod could be reached. To allow only listed hosts, remove it and set addressPolicy.default=Deny." $rule) }}
{{- end }}
{{- end }}
