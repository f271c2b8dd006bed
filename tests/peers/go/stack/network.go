package stack

import (
	"context"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v4"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources"
)

// Finish polls as early as Retry-After allows, and without one as often as the SDK will.
func Finish[T any](poller *runtime.Poller[T], err error) (T, error) {
	if err != nil {
		return *new(T), err
	}
	return poller.PollUntilDone(context.Background(), &runtime.PollUntilDoneOptions{Frequency: time.Second})
}

func (a *Azure) MakeGroup(ctx context.Context) error {
	client, err := armresources.NewResourceGroupsClient(a.SubscriptionID, a.Credential, a.Options)
	if err != nil {
		return err
	}
	_, err = client.CreateOrUpdate(ctx, a.ResourceGroup, armresources.ResourceGroup{Location: &a.Location, Tags: a.Tags}, nil)
	return err
}

// MakeVnet sends the subnets along, which saves an operation for each.
func (a *Azure) MakeVnet(ctx context.Context, vnet VirtualNetwork) error {
	client, err := armnetwork.NewVirtualNetworksClient(a.SubscriptionID, a.Credential, a.Options)
	if err != nil {
		return err
	}
	properties := &armnetwork.VirtualNetworkPropertiesFormat{
		AddressSpace: &armnetwork.AddressSpace{AddressPrefixes: vnet.AddressPrefixes},
	}
	for _, subnet := range vnet.Subnets {
		properties.Subnets = append(properties.Subnets, &armnetwork.Subnet{
			Name:       &subnet.Name,
			Properties: &armnetwork.SubnetPropertiesFormat{AddressPrefix: &subnet.AddressPrefix},
		})
	}
	body := armnetwork.VirtualNetwork{Location: &a.Location, Tags: a.Tags, Properties: properties}
	_, err = Finish(client.BeginCreateOrUpdate(ctx, a.ResourceGroup, vnet.Name, body, nil))
	return err
}
