kind: cluster
spec:
  hosts:
    - &first {role: controller, ssh: {address: 192.0.2.10, keyPath: "${CPLB_TEST_NO_SUCH_HOME}/id"}}
    - {<<: *first, privateAddress: 192.0.2.2}
    - {<<: *first, privateAddress: 192.0.2.3, reset: true}
    - {role: controller+worker, ssh: {address: 127.0.0.1, port: 2222}}
    - {role: worker, openSSH: {address: 192.0.2.30}}
  k0s:
    config:
      spec:
        network:
          controlPlaneLoadBalancing:
            enabled: yes
            keepalived:
              vrrpInstances:
                - {virtualIPs: [${CPLB_TEST_NO_SUCH_VIP:-192.0.2.200}/24], authPass: 0070}
