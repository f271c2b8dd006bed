package stack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
)

// Azure is a workload, and the means to make it on the simulator.
type Azure struct {
	*Spec
	Credential azcore.TokenCredential
	Options    *arm.ClientOptions
}

// Connect reads the spec, aims the whole SDK at the simulator that SIMULATOR_URL names, and signs in.
func Connect() (*Azure, error) {
	if err := requireLoopbackOnly(); err != nil {
		return nil, err
	}
	spec, err := Read()
	if err != nil {
		return nil, err
	}
	endpoint := os.Getenv("SIMULATOR_URL")
	// CAPZ takes its endpoint from here, and from nowhere else.
	cloud.AzurePublic.Services[cloud.ResourceManager] = cloud.ServiceConfiguration{Endpoint: endpoint, Audience: endpoint}
	credential, err := signIn(endpoint)
	if err != nil {
		return nil, fmt.Errorf("signing in: %w", err)
	}
	// The SDK keeps ten idle connections, and would shake hands again for most polls.
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}}
	return &Azure{spec, credential, &arm.ClientOptions{ClientOptions: policy.ClientOptions{Transport: client}}}, nil
}

func requireLoopbackOnly() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	if len(interfaces) != 1 || interfaces[0].Flags&net.FlagLoopback == 0 {
		return errors.New("only loopback may exist; use tests/peers/run")
	}
	return nil
}

// token stands in for azidentity, which needs OpenID discovery. One outlasts any workload.
type token azcore.AccessToken

func (t token) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken(t), nil
}

func signIn(endpoint string) (token, error) {
	response, err := http.PostForm(endpoint+"/tenant/oauth2/v2.0/token", url.Values{
		"grant_type":    {"client_credentials"},
		"client_id":     {"peer"},
		"client_secret": {"secret"},
		"scope":         {endpoint + "/.default"},
	})
	if err != nil {
		return token{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return token{}, errors.New(response.Status)
	}
	var body struct {
		AccessToken string `json:"access_token"`
		ExpiresIn   int    `json:"expires_in"`
	}
	err = json.NewDecoder(response.Body).Decode(&body)
	return token{Token: body.AccessToken, ExpiresOn: time.Now().Add(time.Duration(body.ExpiresIn) * time.Second)}, err
}
