package main

import (
	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	infrav1 "sigs.k8s.io/cluster-api-provider-azure/api/v1beta1"
	"sigs.k8s.io/cluster-api-provider-azure/azure"
	"sigs.k8s.io/cluster-api-provider-azure/util/reconciler"
	clusterv1 "sigs.k8s.io/cluster-api/api/v1beta1"

	"lazuli.dev/peers/stack"
)

// scope keeps in memory what CAPZ keeps in an object's status.
type scope struct {
	// Nil: it completes the interface with methods that the two services never call.
	azure.ClusterDescriber
	// Zero, which means CAPZ's defaults.
	reconciler.Timeouts
	target  *stack.Azure
	futures map[futureKey]*infrav1.Future
}

type futureKey struct{ name, service, kind string }

func newScope(target *stack.Azure) *scope {
	return &scope{target: target, futures: map[futureKey]*infrav1.Future{}}
}

func (s *scope) SubscriptionID() string        { return s.target.SubscriptionID }
func (s *scope) CloudEnvironment() string      { return azure.PublicCloudName }
func (s *scope) Token() azcore.TokenCredential { return s.target.Credential }
func (s *scope) ClusterName() string           { return "peer" }

func (s *scope) SetLongRunningOperationState(future *infrav1.Future) {
	s.futures[futureKey{future.Name, future.ServiceName, future.Type}] = future
}

func (s *scope) GetLongRunningOperationState(name, service, kind string) *infrav1.Future {
	return s.futures[futureKey{name, service, kind}]
}

func (s *scope) DeleteLongRunningOperationState(name, service, kind string) {
	delete(s.futures, futureKey{name, service, kind})
}

func (s *scope) UpdatePutStatus(clusterv1.ConditionType, string, error)    {}
func (s *scope) UpdatePatchStatus(clusterv1.ConditionType, string, error)  {}
func (s *scope) UpdateDeleteStatus(clusterv1.ConditionType, string, error) {}
