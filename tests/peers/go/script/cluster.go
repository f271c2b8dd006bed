package main

import (
	"context"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/to"
	aks "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v4"

	"lazuli.dev/peers/stack"
)

// makeCluster sends every pool along, which saves an operation for each but the first.
func makeCluster(ctx context.Context, azure *stack.Azure, cluster stack.Cluster) error {
	client, err := aks.NewManagedClustersClient(azure.SubscriptionID, azure.Credential, azure.Options)
	if err != nil {
		return err
	}
	properties := &aks.ManagedClusterProperties{DNSPrefix: &cluster.Name}
	for _, pool := range cluster.AgentPools {
		properties.AgentPoolProfiles = append(properties.AgentPoolProfiles, profile(azure, pool))
	}
	body := aks.ManagedCluster{
		Location:   &azure.Location,
		Tags:       azure.Tags,
		Identity:   &aks.ManagedClusterIdentity{Type: to.Ptr(aks.ResourceIdentityTypeSystemAssigned)},
		Properties: properties,
	}
	_, err = stack.Finish(client.BeginCreateOrUpdate(ctx, azure.ResourceGroup, cluster.Name, body, nil))
	return err
}

func profile(azure *stack.Azure, pool stack.Pool) *aks.ManagedClusterAgentPoolProfile {
	profile := &aks.ManagedClusterAgentPoolProfile{
		Name:   &pool.Name,
		Mode:   to.Ptr(aks.AgentPoolMode(pool.Mode)),
		VMSize: &pool.VMSize,
		Count:  &pool.Count,
	}
	if pool.Subnet != "" {
		profile.VnetSubnetID = to.Ptr(azure.SubnetID(pool.Subnet))
	}
	if bounds := pool.AutoScaling; bounds != nil {
		profile.EnableAutoScaling = to.Ptr(true)
		profile.Count, profile.MinCount, profile.MaxCount = &bounds.MinCount, &bounds.MinCount, &bounds.MaxCount
	}
	return profile
}
