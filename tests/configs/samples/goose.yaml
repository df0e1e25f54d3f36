# The client's own settings come first.
GOOSE_MODEL: some-model
extensions:
  developer:
    bundled: true
    enabled: true
    name: developer
    type: builtin
  tides:
    name: tides
    type: stdio
    cmd: uvx
    args: [tides-server, --api, 1.10, --country, NO]
    envs: {HARBOUR: 010, TIDES_TOKEN: hush-four}
    env_keys: [TIDES_LOCALE]
    available_tools: []
    timeout: 1200
    enabled: true
  charts:
    name: charts
    type: streamable_http
    uri: https://charts.example.org/mcp
    enabled: false
