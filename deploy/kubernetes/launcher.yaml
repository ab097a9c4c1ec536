# The rights that `chipherd run --launch kubernetes` needs in its namespace. A standing pool needs none.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: chipherd-launcher
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, delete]
  # Services are only for pods with TPUs.
  - apiGroups: [""]
    resources: [secrets, services]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods, pods/log, events]
    verbs: [get, list]
