# Teaches Argo CD the health of an McpService:
#   kubectl patch -n argocd configmap argocd-cm --patch-file examples/gitops/argocd-cm.yaml
data:
  resource.customizations.health.mcpfleet.dev_McpService: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for mcpfleet to see this spec."}
    end

    local holds = {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.status == "True" then
        holds[condition.type] = condition
      end
    end

    local gate = (obj.metadata.annotations or {})["mcpfleet.dev/gate"] == "Accepted" and "Accepted" or "Ready"
    -- Argo CD's own Suspended would hold a sync up for ever.
    local passed = holds[gate] or holds.Suspended
    -- A failed rolling update is both Ready and Stalled.
    if passed and not (gate == "Ready" and holds.Stalled) then
      return {status = "Healthy", message = passed.message}
    end
    if holds.Stalled then
      return {status = "Degraded", message = holds.Stalled.message}
    end
    return {status = "Progressing", message = (holds.Reconciling or {}).message}
