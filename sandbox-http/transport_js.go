package http

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"syscall/js"
)

// A browser's WebSocket cannot carry the token in a header.
const hasWebSocket = false

func (*client) dial(context.Context, string) (io.ReadWriteCloser, error) {
	return nil, errors.ErrUnsupported
}

// newTransport does not use [http.Transport], which turns fetch off under Node.
func newTransport(config *tls.Config) (http.RoundTripper, error) {
	switch {
	case config != nil:
		return nil, invalid("fetch decides whom to trust: give the CA to the JavaScript runtime, as with NODE_EXTRA_CA_CERTS")
	case js.Global().Get("fetch").IsUndefined():
		return nil, invalid("this JavaScript runtime has no fetch: set Options.Transport")
	}
	return roundTripper(fetch), nil
}

// withoutRedirects stops the fetch inside an [http.Transport] from following one.
func withoutRedirects(t http.RoundTripper) http.RoundTripper {
	if _, standard := t.(*http.Transport); !standard {
		return t
	}
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.Header.Set("js.fetch:redirect", "manual")
		return t.RoundTrip(req)
	})
}

func fetch(req *http.Request) (*http.Response, error) {
	abort, headers := js.Global().Get("AbortController").New(), map[string]any{}
	defer context.AfterFunc(req.Context(), func() { abort.Call("abort") })()
	for name := range req.Header {
		headers[name] = req.Header.Get(name)
	}
	options := map[string]any{"method": req.Method, "headers": headers, "redirect": "manual", "signal": abort.Get("signal")}
	if req.Body != nil {
		defer req.Body.Close()
		data, err := io.ReadAll(req.Body)
		if err != nil {
			return nil, err
		}
		if len(data) > 0 {
			body := js.Global().Get("Uint8Array").New(len(data))
			js.CopyBytesToJS(body, data)
			options["body"] = body
		}
	}
	reply, err := await(js.Global().Call("fetch", req.URL.String(), options))
	if err != nil {
		return nil, err
	}
	buffer, err := await(reply.Call("arrayBuffer"))
	if err != nil {
		return nil, err
	}
	data := make([]byte, buffer.Get("byteLength").Int())
	js.CopyBytesToGo(data, js.Global().Get("Uint8Array").New(buffer))
	resp := &http.Response{StatusCode: reply.Get("status").Int(), Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(data)), ContentLength: int64(len(data)), Request: req}
	if to := reply.Get("headers").Call("get", "location"); to.Truthy() {
		resp.Header.Set("Location", to.String())
	}
	return resp, nil
}

func await(promise js.Value) (value js.Value, err error) {
	done := make(chan struct{})
	resolve := js.FuncOf(func(_ js.Value, args []js.Value) any {
		value = args[0]
		close(done)
		return nil
	})
	defer resolve.Release()
	reject := js.FuncOf(func(_ js.Value, args []js.Value) any {
		text := args[0].Call("toString").String()
		if cause := args[0].Get("cause"); cause.Truthy() {
			text += ": " + cause.Call("toString").String()
		}
		err = errors.New(text)
		close(done)
		return nil
	})
	defer reject.Release()
	promise.Call("then", resolve, reject)
	<-done
	return value, err
}
