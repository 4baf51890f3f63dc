package e2b

import (
	"cmp"
	"io/fs"
	"slices"

	"github.com/sandseam/sandseam/sandbox"
	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

const allTraffic = "0.0.0.0/0"

type network struct {
	Allow  []string `json:"allowOut"`
	Deny   []string `json:"denyOut"`
	Rules  lacking  `json:"rules"`
	Proxy  lacking  `json:"egressProxy"`
	Public lacking  `json:"allowPublicTraffic"`
	Mask   lacking  `json:"maskRequestHost"`
	HTTPS  lacking  `json:"httpsPorts"`
	Expose lacking  `json:"exposeLocalhostPorts"`
	DNS    lacking  `json:"dnsServers"`
}

// egress returns the rules that mean the same. E2B allows all that is not
// denied, and lets an allow win; ours deny all that is not allowed, and a deny wins.
func (n network) egress(internet *bool) (e httpapi.Egress, err error) {
	err = cmp.Or(n.Rules.refuse("network rules that change requests"), n.Proxy.refuse("an egressProxy"),
		n.DNS.refuse("dnsServers: its egress proxy looks names up itself"),
		(n.Public || n.Mask || n.HTTPS || n.Expose).refuse("public URLs for a sandbox's ports (allowPublicTraffic, maskRequestHost, httpsPorts, exposeLocalhostPorts)"))
	switch closed := internet != nil && !*internet || slices.Contains(n.Deny, allTraffic); {
	case slices.Contains(n.Allow, allTraffic):
		e.Allow = append(slices.DeleteFunc(n.Allow, func(rule string) bool { return rule == allTraffic }), "*")
	case closed:
		e.Allow = n.Allow
	case len(n.Allow) > 0 && len(n.Deny) > 0:
		return e, unsupported("sandboxd does not have exceptions to a denyOut of some addresses: deny all traffic and allow some, or only deny")
	default:
		e.Allow, e.Deny = slices.Concat(n.Allow, []string{"*"}), n.Deny
	}
	return e, err
}

// chooseNetwork gives a sandbox that asks for nothing in particular the most that the operator allows.
func (h *Handler) chooseNetwork(spec *sandbox.Spec, internet *bool, n network) (*httpapi.Egress, error) {
	e, err := n.egress(internet)
	switch everything := slices.Contains(e.Allow, "*") && len(e.Deny) == 0; {
	case err != nil:
		return nil, err
	case everything && h.opts.OpenNetwork:
		spec.Network = sandbox.NetworkOpen
		return nil, nil
	case !h.opts.Egress && len(e.Allow) > 0 && (internet != nil || len(n.Allow)+len(n.Deny) > 0):
		return nil, driver.Errorf(fs.ErrPermission, "this daemon does not allow that network: its operator can allow all traffic with --allow-network, "+
			"or lists of hosts with --allow-egress; or ask for no internet access")
	}
	if spec.Network = sandbox.NetworkNone; !h.opts.Egress {
		return nil, nil
	}
	return &e, nil
}

func (c *call) setNetwork() error {
	var req struct {
		network
		Internet *bool `json:"allow_internet_access"`
	}
	_, err := c.find()
	if err = cmp.Or(c.decode(&req), err); err != nil {
		return err
	}
	e, err := req.egress(req.Internet)
	if err != nil {
		return err
	}
	return c.done(c.sandboxes.SetEgress(c.ctx, c.id, e))
}
