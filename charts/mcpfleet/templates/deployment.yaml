apiVersion: apps/v1
kind: Deployment
{{ include "mcpfleet.metadata" (dict "root" .) }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "mcpfleet.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "mcpfleet.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) .Values.podAnnotations (dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "tmp") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "mcpfleet.name" . }}
      # A Service named mcpfleet would otherwise set MCPFLEET_* variables.
      enableServiceLinks: false
      # Five seconds of serving while endpoints update, the drain, and ten to close.
      terminationGracePeriodSeconds: {{ add .Values.gateway.drainSeconds 15 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "mcpfleet.selector" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: operator
          image: {{ include "mcpfleet.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            # With no host, it listens on IPv4 and on IPv6.
            - --listen=:8080
            - --metrics-listen=:9090
            - --name={{ include "mcpfleet.name" . }}
            - --endpoint={{ include "mcpfleet.endpoint" . }}
            - --image={{ include "mcpfleet.image" . }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --store-namespace={{ .Values.storeNamespace }}
            - --drain-timeout={{ .Values.gateway.drainSeconds }}
            - --access-ttl={{ .Values.gateway.accessTtlSeconds }}
            - --address-default={{ .Values.addressPolicy.default | default "Allow" }}
            - --log-level={{ .Values.logLevel }}
            - {{ ternary "--audit" "--no-audit" .Values.audit.enabled }}
            {{- with .Values.runnerImage }}
            - --runner-image={{ . }}
            {{- end }}
            {{- with (.Values.serverDefaults).podTemplate }}
            {{- /* Doubled, or the kubelet would expand $(NAME) from the operator's own variables. */}}
            - {{ print "--pod-template=" (toJson . | replace "$" "$$") | toJson }}
            {{- end }}
            {{- if ternary .Values.openShift (.Capabilities.APIVersions.Has "security.openshift.io/v1") (kindIs "bool" .Values.openShift) }}
            - --openshift
            {{- end }}
            {{- if .Values.gateway.tls.secretName }}
            - --tls-cert=/etc/mcpfleet/tls/tls.crt
            - --tls-key=/etc/mcpfleet/tls/tls.key
            {{- end }}
            {{- with include "mcpfleet.oidcArgs" . | trim }}
            {{- nindent 12 . }}
            {{- end }}
            {{- $lists := dict "namespace" .Values.namespaces "allow-address" .Values.addressPolicy.allow "deny-address" .Values.addressPolicy.deny "cluster-range" .Values.addressPolicy.clusterRanges "allow-origin" .Values.gateway.allowedOrigins "info-label" .Values.monitoring.infoLabels }}
            {{- range $flag, $items := $lists }}
            {{- range $items }}
            - {{ printf "--%s=%s" $flag . | quote }}
            {{- end }}
            {{- end }}
          env:
            - name: MCPFLEET_PEER_HOST
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: MCPFLEET_MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
            {{- with ((.Values.oidc).clientSecretRef).name }}
            - name: MCPFLEET_OIDC_CLIENT_SECRET
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ $.Values.oidc.clientSecretRef.key | default "client-secret" | quote }}}
            {{- end }}
            # Set here so that envFrom cannot: --local would run tenants' commands in this Pod.
            - name: MCPFLEET_LOCAL
              value: "false"
            {{- range .Values.env }}
            {{- if eq .name "MCPFLEET_LOCAL" }}
            {{- fail "MCPFLEET_LOCAL cannot be set: it would run tenants' commands in the operator's Pod" }}
            {{- end }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: gateway, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.gateway.tls.secretName }}
            - {name: tls, mountPath: /etc/mcpfleet/tls, readOnly: true}
            {{- end }}
            {{- if (.Values.oidc).caConfigMap }}
            - {name: oidc-ca, mountPath: /etc/mcpfleet/oidc, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        # Python reads client certificates only from files. In memory, their keys stay off the node's disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- with .Values.gateway.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with (.Values.oidc).caConfigMap }}
        - name: oidc-ca
          configMap: {name: {{ quote . }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "mcpfleet.metadata" (dict "root" .) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "mcpfleet.selector" . | nindent 6 }}
{{- end }}
