# All that a daemon needs, in the one namespace that this is applied to.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gatework
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gatework
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # A WebSocket opens with GET, and a server may ask for `create` as well, as it does of a POST.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # Only for kubectl, which `gatework gate --shell` runs.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  # Only an event tells why a Job has no pod.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gatework
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gatework}
subjects:
  - {kind: ServiceAccount, name: gatework}
