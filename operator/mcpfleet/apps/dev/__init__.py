"""A real etcd and kube-apiserver on this machine, for `mcpfleet dev` and the tests."""
