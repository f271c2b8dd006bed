# The least that makes a Kubernetes cluster.
apiVersion: lazuli.dev/v1
kind: Stack
metadata:
  name: minimal
spec:
  subscriptionId: 11111111-1111-1111-1111-111111111111
  resourceGroup: minimal-rg
  location: westeurope
  managedClusters:
    - name: minimal
      agentPools:
        - {name: system, mode: System, vmSize: Standard_D4s_v5}
