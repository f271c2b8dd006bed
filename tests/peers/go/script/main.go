// Script makes a workload as fast as Microsoft's SDK can: each resource starts the moment that
// what it needs exists. It reads nothing first, stores nothing, and cannot resume.
package main

import (
	"context"
	"log"
	"strings"
	"sync"

	"lazuli.dev/peers/stack"
)

func main() {
	azure, err := stack.Connect()
	check(err)
	ctx := context.Background()
	check(azure.MakeGroup(ctx))

	var all sync.WaitGroup
	// start runs work in the background, and returns a function that waits for it.
	start := func(work func() error) func() {
		once := sync.OnceFunc(func() { check(work()) })
		all.Go(once)
		return once
	}

	vnets := map[string]func(){}
	for _, vnet := range azure.VirtualNetworks {
		vnets[vnet.Name] = start(func() error { return azure.MakeVnet(ctx, vnet) })
	}
	awaitSubnet := func(subnet stack.SubnetRef) {
		if subnet != "" {
			vnet, _ := subnet.Names()
			vnets[vnet]()
		}
	}

	addresses := map[string]func() string{}
	for _, nic := range azure.NetworkInterfaces {
		var address string
		await := start(func() (err error) {
			awaitSubnet(nic.Subnet)
			address, err = makeNic(ctx, azure, nic)
			return err
		})
		addresses[nic.Name] = func() string { await(); return address }
	}

	for _, zone := range azure.PrivateDNSZones {
		awaitZone := start(func() error { return makeZone(ctx, azure, zone.Name) })
		for _, link := range zone.Links {
			start(func() error {
				awaitZone()
				vnets[link.VirtualNetwork]()
				return makeLink(ctx, azure, zone.Name, link)
			})
		}
		for _, record := range zone.Records {
			start(func() error {
				awaitZone()
				if nic, found := strings.CutPrefix(record.ValueFrom, "networkInterfaces/"); found {
					record.Values = []string{addresses[nic]()}
				}
				return makeRecord(ctx, azure, zone.Name, record)
			})
		}
	}

	for _, cluster := range azure.ManagedClusters {
		start(func() error {
			for _, pool := range cluster.AgentPools {
				awaitSubnet(pool.Subnet)
			}
			return makeCluster(ctx, azure, cluster)
		})
	}
	all.Wait()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
