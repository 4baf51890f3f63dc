package k8s

import (
	"bytes"
	"slices"

	"sigs.k8s.io/yaml"
)

// parseTemplate returns a new tree at each call.
func parseTemplate(text []byte) (tree, error) {
	var pod tree
	if err := yaml.UnmarshalStrict(text, &pod); err != nil {
		return nil, invalid("bad Pod template: %s", err.Error())
	}
	for key, value := range pod {
		if key != "apiVersion" && key != "metadata" && key != "spec" && (key != "kind" || value != "Pod") {
			return nil, invalid("bad Pod template: it has %s: %.40v, and must be a Pod with metadata and spec", key, value)
		}
	}
	if pod == nil {
		pod = tree{}
	}
	return pod, nil
}

// These mark how a value of ours meets the template's. Any other must not differ from it.
type (
	// A fallback yields to the template.
	fallback struct{ value any }
	// An override replaces what the template has.
	override struct{ value any }
)

// merge puts ours into template, which it may change. Lists are joined with
// ours first, and items of one name merge.
func merge(path string, template, ours any) (any, error) {
	switch ours := ours.(type) {
	case fallback:
		if template != nil {
			return template, nil
		}
		return ours.value, nil
	case override:
		return ours.value, nil
	case tree:
		merged, ok := template.(tree)
		if template == nil {
			merged = tree{}
		} else if !ok {
			break
		}
		for key, value := range ours {
			var err error
			if merged[key], err = merge(path+"."+key, merged[key], value); err != nil {
				return nil, err
			}
		}
		return merged, nil
	case []tree:
		rest, ok := template.([]any)
		if template != nil && !ok {
			break
		}
		merged := make([]any, len(ours))
		for i, item := range ours {
			var match any
			if at := slices.IndexFunc(rest, func(o any) bool { other, _ := o.(tree); return item["name"] != nil && other["name"] == item["name"] }); at >= 0 {
				match = rest[at]
				rest = slices.Delete(rest, at, at+1)
			}
			var err error
			if merged[i], err = merge(path+"[]", match, item); err != nil {
				return nil, err
			}
		}
		return append(merged, rest...), nil
	default:
		// Through YAML, so that numbers and lists compare whatever their Go types.
		theirs, _ := yaml.Marshal(template)
		if own, _ := yaml.Marshal(ours); template == nil || bytes.Equal(theirs, own) {
			return ours, nil
		}
	}
	return nil, invalid("the Pod template sets %s, which sandseam decides: take it out", path[1:])
}
