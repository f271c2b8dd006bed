package main

import (
	"context"
	"maps"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v4"

	"lazuli.dev/peers/stack"
)

// makeNic returns the NIC's address.
func makeNic(ctx context.Context, azure *stack.Azure, nic stack.NetworkInterface) (string, error) {
	client, err := armnetwork.NewInterfacesClient(azure.SubscriptionID, azure.Credential, azure.Options)
	if err != nil {
		return "", err
	}
	allocation := armnetwork.IPAllocationMethodDynamic
	if nic.PrivateIPAddress != nil {
		allocation = armnetwork.IPAllocationMethodStatic
	}
	tags := map[string]*string{}
	maps.Copy(tags, azure.Tags)
	maps.Copy(tags, nic.Tags)
	body := armnetwork.Interface{
		Location: &azure.Location,
		Tags:     tags,
		Properties: &armnetwork.InterfacePropertiesFormat{
			// A script's author knows the size, and need not look it up as Lazuli does.
			EnableAcceleratedNetworking: to.Ptr(nic.VMSize != ""),
			EnableIPForwarding:          &nic.EnableIPForwarding,
			DNSSettings:                 &armnetwork.InterfaceDNSSettings{DNSServers: nic.DNSServers},
			IPConfigurations: []*armnetwork.InterfaceIPConfiguration{{
				Name: to.Ptr("primary"),
				Properties: &armnetwork.InterfaceIPConfigurationPropertiesFormat{
					Subnet:                    &armnetwork.Subnet{ID: to.Ptr(azure.SubnetID(nic.Subnet))},
					PrivateIPAllocationMethod: &allocation,
					PrivateIPAddress:          nic.PrivateIPAddress,
				},
			}},
		},
	}
	made, err := stack.Finish(client.BeginCreateOrUpdate(ctx, azure.ResourceGroup, nic.Name, body, nil))
	if err != nil {
		return "", err
	}
	return *made.Properties.IPConfigurations[0].Properties.PrivateIPAddress, nil
}
