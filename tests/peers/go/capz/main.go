// Capz makes a workload's NICs and zones with CAPZ's own services, driven as its controllers drive
// them but with no Kubernetes. Those services make no group or vnet, so the SDK makes these first.
package main

import (
	"context"
	"errors"
	"log"
	"sync"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/cluster-api-provider-azure/azure"

	"lazuli.dev/peers/stack"
)

// CAPZ's default concurrency for machines and for clusters.
const workers = 10

// object stands for one Kubernetes object: an AzureMachine with a NIC, or an AzureCluster with a zone.
type object interface {
	// service is built anew for each pass, as in CAPZ.
	service() (azure.Reconciler, error)
}

func main() {
	target, err := stack.Connect()
	check(err)
	ctx := context.Background()
	check(target.MakeGroup(ctx))
	var vnets sync.WaitGroup
	for _, vnet := range target.VirtualNetworks {
		vnets.Go(func() { check(target.MakeVnet(ctx, vnet)) })
	}
	vnets.Wait()

	var objects []object
	for _, nic := range target.NetworkInterfaces {
		objects = append(objects, &machine{scope: newScope(target), nic: nic})
	}
	for _, zone := range target.PrivateDNSZones {
		objects = append(objects, &cluster{scope: newScope(target), zone: zone})
	}
	reconcileAll(ctx, objects)
}

func reconcileAll(ctx context.Context, objects []object) {
	queue := workqueue.NewDelayingQueue()
	var unfinished sync.WaitGroup
	for _, object := range objects {
		unfinished.Add(1)
		queue.Add(object)
	}
	for range workers {
		go func() {
			for {
				item, _ := queue.Get()
				service, err := item.(object).service()
				check(err)
				err = service.Reconcile(ctx)
				var failure azure.ReconcileError
				if errors.As(err, &failure) && failure.IsTransient() {
					queue.AddAfter(item, failure.RequeueAfter())
				} else {
					check(err)
					unfinished.Done()
				}
				queue.Done(item)
			}
		}()
	}
	unfinished.Wait()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
