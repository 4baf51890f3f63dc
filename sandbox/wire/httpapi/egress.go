package httpapi

// Egress is what a sandbox with no network may reach through the daemon. It is a
// part of a [Spec], and the body of GET and PUT /v1/sandboxes/{name}/egress.
type Egress struct {
	Allow   []string      `json:"allow,omitempty"`
	Deny    []string      `json:"deny,omitempty"`
	Secrets []BoundSecret `json:"secrets,omitempty"`
}

// A BoundSecret is put into requests to its hosts, in place of the text that
// commands have in the variable Name. The daemon never stores or returns a Value.
type BoundSecret struct {
	Name  string   `json:"name"`
	Value string   `json:"value,omitempty"`
	Hosts []string `json:"hosts"`
}
