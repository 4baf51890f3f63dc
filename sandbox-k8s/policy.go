package k8s

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// flagPolicy tells a guest that a NetworkPolicy should have cut it off, which it then tries.
const flagPolicy = "-policy"

// checkPolicy makes sure that the policies leave no network to a Pod that relies
// on them. They add up, so any that selects it and has a rule opens it.
func (p *provider) checkPolicy(ctx context.Context, manifest tree) error {
	var pod struct {
		Metadata struct{ Labels labels.Set }
		Spec     struct{ Containers []struct{ Command []string } }
	}
	text, err := json.Marshal(manifest)
	if err == nil {
		err = json.Unmarshal(text, &pod)
	}
	if err != nil {
		return invalid("bad Pod template: %s", err.Error())
	}
	if len(pod.Spec.Containers) == 0 || !slices.Contains(pod.Spec.Containers[0].Command, flagPolicy) {
		return nil
	}
	var list struct {
		Items []struct {
			Metadata struct{ Name string }
			Spec     struct {
				PodSelector     metav1.LabelSelector
				PolicyTypes     []string
				Ingress, Egress []any
			}
		}
	}
	if err := p.call(ctx, http.MethodGet, p.url(nil, policies), nil, &list); err != nil {
		return err
	}
	denied := false
	for _, policy := range list.Items {
		s := policy.Spec
		if selector, err := metav1.LabelSelectorAsSelector(&s.PodSelector); err == nil && !selector.Matches(pod.Metadata.Labels) {
			continue
		}
		if len(s.Ingress)+len(s.Egress) > 0 {
			return unsupported("the NetworkPolicy %s would give the sandbox a network: have it leave out Pods labelled %s=none, or leave out ?no_network=policy", policy.Metadata.Name, labelNetwork)
		}
		denied = denied || policy.Metadata.Name == policyName && len(s.PolicyTypes) == 2
	}
	if !denied {
		return unsupported("%s has no NetworkPolicy %s that denies everything: apply deploy/kubernetes/sandboxes, or leave out ?no_network=policy", p.api, policyName)
	}
	return nil
}
