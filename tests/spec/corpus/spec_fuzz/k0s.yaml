apiVersion: k0s.k0sproject.io/v1beta1
kind: ClusterConfig
metadata:
  name: sample
spec:
  api:
    port: 6443
    sans: [192.0.2.200]
  extensions:
    helm:
      charts:
        - name: web
          values: |
            cplb:
              replicas: 2
  network:
    controlPlaneLoadBalancing:
      enabled: true
      type: Keepalived
      keepalived:
        vrrpInstances:
          - virtualIPs:
              - 192.0.2.200/24
            authPass: "0070"
cplb:
  backends: ["192.0.2.2", "192.0.2.10:6443"]
