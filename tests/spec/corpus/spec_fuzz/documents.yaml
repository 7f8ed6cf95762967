---
cplb: {enabled: true, backends: [192.0.2.99]}
---
{"spec": {"network": {"controlPlaneLoadBalancing": {"keepalived": {"vrrpInstances": [
  {"virtualIPs": ["192.0.2.200/24"], "authPass": "0070", "virtualRouterID": 0, "interface": null}
]}}}}}
---
cplb:
  backends: [192.0.2.10, 192.0.2.2, "192.0.2.2:6443"]
---
