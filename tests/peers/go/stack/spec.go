// Package stack holds what both Go peers need: the workload, a way to the simulator, and the
// resources that CAPZ's services presuppose.
package stack

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
)

// Spec is the part of a Lazuli manifest that the workloads use.
type Spec struct {
	SubscriptionID    string
	ResourceGroup     string
	Location          string
	Tags              map[string]*string
	VirtualNetworks   []VirtualNetwork
	NetworkInterfaces []NetworkInterface
	PrivateDNSZones   []Zone
	ManagedClusters   []Cluster
}

type VirtualNetwork struct {
	Name            string
	AddressPrefixes []*string
	Subnets         []struct{ Name, AddressPrefix string }
}

type NetworkInterface struct {
	Name               string
	Subnet             SubnetRef
	PrivateIPAddress   *string
	DNSServers         []*string
	EnableIPForwarding bool
	VMSize             string
	Tags               map[string]*string
}

type Zone struct {
	Name    string
	Links   []Link
	Records []Record
}

type Link struct{ Name, VirtualNetwork string }

// Record is an A record set.
type Record struct {
	Name      string
	Type      string
	TTL       *int64
	Values    []string
	ValueFrom string
}

type Cluster struct {
	Name       string
	AgentPools []Pool
}

type Pool struct {
	Name, Mode, VMSize string
	Count              int32
	Subnet             SubnetRef
	AutoScaling        *struct{ MinCount, MaxCount int32 }
}

// SubnetRef is "vnet/subnet".
type SubnetRef string

func (r SubnetRef) Names() (vnet, subnet string) {
	vnet, subnet, _ = strings.Cut(string(r), "/")
	return vnet, subnet
}

// Read takes a spec from standard input. It refuses unknown fields, or a peer would do less work
// than Lazuli unnoticed.
func Read() (*Spec, error) {
	decoder := json.NewDecoder(os.Stdin)
	decoder.DisallowUnknownFields()
	var spec Spec
	if err := decoder.Decode(&spec); err != nil {
		return nil, fmt.Errorf("reading the spec: %w", err)
	}
	return &spec, nil
}

func (s *Spec) VnetID(name string) string {
	const form = "/subscriptions/%s/resourceGroups/%s/providers/Microsoft.Network/virtualNetworks/%s"
	return fmt.Sprintf(form, s.SubscriptionID, s.ResourceGroup, name)
}

func (s *Spec) SubnetID(ref SubnetRef) string {
	vnet, subnet := ref.Names()
	return s.VnetID(vnet) + "/subnets/" + subnet
}
