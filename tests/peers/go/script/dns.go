package main

import (
	"cmp"
	"context"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/privatedns/armprivatedns"

	"lazuli.dev/peers/stack"
)

const defaultTTL int64 = 300

func makeZone(ctx context.Context, azure *stack.Azure, zone string) error {
	client, err := armprivatedns.NewPrivateZonesClient(azure.SubscriptionID, azure.Credential, azure.Options)
	if err != nil {
		return err
	}
	body := armprivatedns.PrivateZone{Location: to.Ptr("global"), Tags: azure.Tags}
	_, err = stack.Finish(client.BeginCreateOrUpdate(ctx, azure.ResourceGroup, zone, body, nil))
	return err
}

func makeLink(ctx context.Context, azure *stack.Azure, zone string, link stack.Link) error {
	client, err := armprivatedns.NewVirtualNetworkLinksClient(azure.SubscriptionID, azure.Credential, azure.Options)
	if err != nil {
		return err
	}
	body := armprivatedns.VirtualNetworkLink{
		Location: to.Ptr("global"),
		Tags:     azure.Tags,
		Properties: &armprivatedns.VirtualNetworkLinkProperties{
			VirtualNetwork:      &armprivatedns.SubResource{ID: to.Ptr(azure.VnetID(link.VirtualNetwork))},
			RegistrationEnabled: to.Ptr(false),
		},
	}
	_, err = stack.Finish(client.BeginCreateOrUpdate(ctx, azure.ResourceGroup, zone, link.Name, body, nil))
	return err
}

func makeRecord(ctx context.Context, azure *stack.Azure, zone string, record stack.Record) error {
	client, err := armprivatedns.NewRecordSetsClient(azure.SubscriptionID, azure.Credential, azure.Options)
	if err != nil {
		return err
	}
	properties := &armprivatedns.RecordSetProperties{TTL: cmp.Or(record.TTL, to.Ptr(defaultTTL))}
	for _, address := range record.Values {
		properties.ARecords = append(properties.ARecords, &armprivatedns.ARecord{IPv4Address: &address})
	}
	body := armprivatedns.RecordSet{Properties: properties}
	_, err = client.CreateOrUpdate(ctx, azure.ResourceGroup, zone, armprivatedns.RecordTypeA, record.Name, body, nil)
	return err
}
