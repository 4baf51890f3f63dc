//go:build !js

package http

import (
	"crypto/tls"
	"net"
	"net/http"
	"runtime"
	"time"
)

const (
	hasWebSocket = true
	connectWait  = 30 * time.Second
)

func newTransport(config *tls.Config) (http.RoundTripper, error) {
	if runtime.GOOS == "wasip1" {
		return nil, invalid("a wasip1 program has no network of its own: set Options.Transport")
	}
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectWait}).DialContext,
		TLSClientConfig:     config,
		TLSHandshakeTimeout: connectWait,
		MaxIdleConnsPerHost: 32,
		// Shorter than servers keep one, since a request that meets a closing
		// connection has an unknown fate.
		IdleConnTimeout: 4 * time.Second,
	}, nil
}

// withoutRedirects has nothing to do here, where only an [http.Client] follows one.
func withoutRedirects(t http.RoundTripper) http.RoundTripper { return t }
