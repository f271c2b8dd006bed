# One of many stacks that keep their own records in a zone of hub.yaml.
apiVersion: lazuli.dev/v1
kind: Stack
metadata:
  name: billing
spec:
  subscriptionId: 11111111-1111-1111-1111-111111111111
  resourceGroup: billing-rg
  location: westeurope
  virtualNetworks:
    - name: billing
      addressPrefixes: [10.40.0.0/16]
      subnets:
        - {name: apps, addressPrefix: 10.40.0.0/24}
  networkInterfaces:
    - {name: api, subnet: billing/apps}
  privateDnsZones:
    - name: corp.internal
      existing: true
      subscriptionId: 99999999-9999-9999-9999-999999999999
      resourceGroup: hub-rg
      links:
        - {name: billing, virtualNetwork: billing}
      records:
        - {name: api.billing, type: A, valueFrom: networkInterfaces/api}
        - {name: "*.billing", type: CNAME, values: [api.billing.corp.internal]}
        - {name: _https._tcp.billing, type: SRV, values: [0 5 443 api.billing.corp.internal]}
        - {name: billing, type: TXT, values: [owner=payments]}
