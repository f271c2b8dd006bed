package main

import (
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	infrav1 "sigs.k8s.io/cluster-api-provider-azure/api/v1beta1"
	"sigs.k8s.io/cluster-api-provider-azure/azure"
	"sigs.k8s.io/cluster-api-provider-azure/azure/services/networkinterfaces"
	"sigs.k8s.io/cluster-api-provider-azure/azure/services/privatedns"

	"lazuli.dev/peers/stack"
)

type machine struct {
	*scope
	nic stack.NetworkInterface
}

func (m *machine) service() (azure.Reconciler, error) {
	return networkinterfaces.New(m, nil)
}

func (m *machine) NICSpecs() []azure.ResourceSpecGetter {
	vnet, subnet := m.nic.Subnet.Names()
	return []azure.ResourceSpecGetter{&networkinterfaces.NICSpec{
		Name:              m.nic.Name,
		SubscriptionID:    m.SubscriptionID(),
		ResourceGroup:     m.target.ResourceGroup,
		Location:          m.target.Location,
		ClusterName:       m.ClusterName(),
		VNetResourceGroup: m.target.ResourceGroup,
		VNetName:          vnet,
		SubnetName:        subnet,
		// Given, so that no SKU is looked up.
		AcceleratedNetworking: to.Ptr(false),
	}}
}

type cluster struct {
	*scope
	zone stack.Zone
}

func (c *cluster) service() (azure.Reconciler, error) {
	return privatedns.New(c)
}

func (c *cluster) PrivateDNSSpec() (zone azure.ResourceSpecGetter, links, records []azure.ResourceSpecGetter) {
	group := c.target.ResourceGroup
	for _, link := range c.zone.Links {
		links = append(links, privatedns.LinkSpec{
			Name:              link.Name,
			ZoneName:          c.zone.Name,
			SubscriptionID:    c.SubscriptionID(),
			ResourceGroup:     group,
			ClusterName:       c.ClusterName(),
			VNetResourceGroup: group,
			VNetName:          link.VirtualNetwork,
		})
	}
	for _, record := range c.zone.Records {
		records = append(records, privatedns.RecordSpec{
			Record:        infrav1.AddressRecord{Hostname: record.Name, IP: record.Values[0]},
			ZoneName:      c.zone.Name,
			ResourceGroup: group,
		})
	}
	return privatedns.ZoneSpec{Name: c.zone.Name, ResourceGroup: group, ClusterName: c.ClusterName()}, links, records
}
