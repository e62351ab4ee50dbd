# No traffic to or from a gate's pod. gatework makes this itself where its account may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gatework-gates
spec:
  podSelector:
    matchLabels:
      gatework.network: none
  policyTypes: [Ingress, Egress]
