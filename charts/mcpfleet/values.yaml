image:
  # A released chart names its own image. From a checkout, build one with `make image`, push it, and name it here.
  # Servers' Pods pull it too, for the bridge.
  repository: localhost/mcpfleet
  tag: "" # Default: the chart's appVersion.
  digest: "" # Wins over tag.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Runs a `command` that has no `image`. Default: the image above, which has node, npx, python and uvx.
runnerImage: ""

serverDefaults:
  # Laid under every server's Pod, as an McpService's podTemplate is laid over it: for registry mirrors, CAs,
  # pull secrets and resources. Changing it replaces every server's Pod.
  podTemplate: {}

# Leaves the user and group ids of servers' Pods to OpenShift. auto: if the cluster has OpenShift's API.
openShift: auto

# Confines the operator to these namespaces, which must exist. Empty: the whole cluster.
namespaces: []
storeNamespace: mcp-store

# Besides public addresses and each namespace's own: 10.0.0.0/8, *.corp.example or team-a=10.1.0.0/16.
addressPolicy:
  # Deny: public addresses too must be listed in allow. Each namespace's own Services and Pods stay open.
  default: Allow
  allow: []
  deny: []
  # Public ranges that the cluster uses for Pods, Services or nodes. They are then treated as private ones are.
  clusterRanges: []

# The API server refuses other McpServices when they are applied. Those that exist already keep running.
policy:
  # Only services of an McpServiceClass, and those that borrow another service.
  requireClass: false
  # The images that a service without a class may run, such as ghcr.io/acme/*. Empty: any.
  # A `command` with no `image` needs the runner image to be listed, and can then run any package.
  allowedImages: []
  # Namespaces to which neither applies, such as the platform team's.
  exemptNamespaces: []

gateway:
  # The base URL that status.endpoint shows. Default: https:// and the host of ingress or httpRoute, else the Service's.
  endpoint: ""
  # Browser origins that may call it, such as https://chat.example.com.
  allowedOrigins: []
  tls:
    # A kubernetes.io/tls Secret in the release's namespace. Empty: plain HTTP.
    secretName: ""
  # How long calls in flight may take to finish when a replica stops.
  drainSeconds: 60
  # How long an RBAC answer is cached, and so how soon a withdrawn grant takes effect.
  accessTtlSeconds: 10

service:
  type: ClusterIP
  port: 8080
  annotations: {}

# The gateway from outside the cluster, by an Ingress or by the Gateway API.
ingress:
  enabled: false
  className: ""
  host: ""
  annotations: {}
  tls:
    secretName: "" # Default: the controller's own certificate.
httpRoute:
  enabled: false
  # An HTTPS listener, such as [{name: public, namespace: gateways, sectionName: https}].
  parentRefs: []
  hostnames: []
  annotations: {}
  # Streams and long calls outlast a proxy's usual timeout. Set it to null if your implementation refuses it.
  timeouts: {request: 0s}

# Company sign-in. See docs/guides/sign-in.md.
oidc:
  issuer: ""
  # The gateway's own client at the issuer, with the redirect URI https://HOST/oauth/callback.
  # Empty: MCP clients register with the issuer themselves.
  clientId: ""
  # A Secret in the release's namespace.
  clientSecretRef: {name: "", key: client-secret}
  # The aud of the issuer's JWTs. Default: the gateway's URL.
  audience: ""
  usernameClaim: sub
  groupsClaim: groups
  prefix: "oidc:"
  # Default: openid, and those of email, profile and groups that the issuer has.
  scopes: []
  # A ConfigMap in the release's namespace, whose ca.crt is the issuer's private CA.
  caConfigMap: ""

audit:
  # One JSON line on stdout per call or refusal.
  enabled: true

logLevel: info

# More variables for the operator, as in a container: OTEL_* for traces, HTTPS_PROXY, NO_PROXY.
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []

crds:
  # False when another release or tool owns the CRD.
  install: true

rbac:
  # Adds McpServices to the built-in view, edit and admin roles.
  aggregate: true
  # Lets the leader store renewed tokens for auth.login, which takes `update` on Secrets.
  renewLogins: true
  # The ClusterRole mcpfleet-discovery, where the SDK finds the gateway. One release per cluster can have it.
  discovery: true
  # Who may reach the gateway through the API server with a token from elsewhere: [{kind: Group, name: developers}].
  # Users who mint their own token need no entry, nor do cluster administrators. The gateway still checks each token.
  # The group system:authenticated is left out, because on GKE it is every Google account.
  proxySubjects: []

monitoring:
  # Labels of an McpService that mcpfleet_service_info and its alerts carry: team becomes label_team.
  infoLabels: [team]
  # NetworkPolicy peers that alone may read the metrics, which name every tenant's services. Empty: any Pod.
  allowFrom: []
  # For kube-prometheus-stack, add the label release: <its release name> to both.
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
    # Where docs/guides/runbook.md is published. Each alert then links to its entry.
    runbookUrl: ""
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
    annotations: {}
    namespace: "" # Default: the release's.

replicas: 2
podDisruptionBudget:
  enabled: true
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
podLabels: {}
podAnnotations: {}
serviceAccountAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Default: across nodes and zones, where there are several.
topologySpreadConstraints: []
