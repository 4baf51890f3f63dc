package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/driver/tree"
)

// flatten lists what is not zero in v, so that a field added to a request
// leaves older recordings matching. Streams and callbacks are left out.
func flatten(key string, v any) (fields []field) {
	if v != nil {
		walk(&fields, key, reflect.Indirect(reflect.ValueOf(v)))
	}
	return fields
}

func join(key, name string) string { return strings.TrimPrefix(key+"."+name, ".") }

const envKey = "Env."

// A pair is an element of a map, whose key may hold a secret too.
type pair struct{ Key, Value string }

func walk(out *[]field, key string, v reflect.Value) {
	if v.IsZero() || v.Kind() == reflect.Func || v.Kind() == reflect.Interface {
		return
	}
	if word, ok := wordFor(v); ok {
		*out = append(*out, field{key: key, text: word, plain: true})
		return
	}
	switch value := v.Interface().(type) {
	case string:
		*out = append(*out, field{key: key, text: value})
	case []byte:
		*out = append(*out, field{key: key, text: string(value)})
	case map[string]string:
		var pairs []pair
		for k, v := range value {
			pairs = append(pairs, pair{k, v})
		}
		slices.SortFunc(pairs, func(a, b pair) int { return cmp.Compare(a.Key, b.Key) })
		if key+"." != envKey {
			walk(out, key, reflect.ValueOf(pairs))
			return
		}
		for _, p := range pairs {
			*out = append(*out, field{key: envKey + url.QueryEscape(p.Key), text: p.Value})
		}
	default:
		walkInside(out, key, v)
	}
}

func walkInside(out *[]field, key string, v reflect.Value) {
	if v.Kind() == reflect.Slice {
		for i := range v.Len() {
			element, before := join(key, strconv.Itoa(i)), len(*out)
			if walk(out, element, v.Index(i)); len(*out) == before {
				*out = append(*out, field{key: element})
			}
		}
		return
	}
	for f, value := range v.Fields() {
		switch {
		case f.Anonymous:
			walk(out, key, value)
		case f.IsExported():
			walk(out, join(key, f.Name), value)
		}
	}
}

// wordFor renders a value that is not free text and has nothing inside.
func wordFor(v reflect.Value) (string, bool) {
	name := func(n uint8, names string) (string, bool) {
		if list := strings.Fields(names); int(n) <= len(list) {
			return list[n-1], true
		}
		return strconv.Itoa(int(n)), true
	}
	switch value := v.Interface().(type) {
	case string:
		return "", false
	case time.Time:
		return value.UTC().Format(time.RFC3339Nano), true
	case fs.FileMode:
		return fmt.Sprintf("%#o", uint32(value)), true
	case driver.Signal:
		return strconv.Itoa(int(value)), true
	case driver.ChangeOp:
		return name(uint8(value), "mkdir rename remove remove-all symlink chmod")
	case driver.ControlOp:
		return name(uint8(value), "signal kill resize restart describe")
	case tree.Policy:
		return name(uint8(value), "no-replace replace")
	}
	if kind := v.Kind(); kind == reflect.Struct || kind == reflect.Slice || kind == reflect.Map {
		return "", false
	}
	return fmt.Sprint(v.Interface()), true
}

// unflatten stores fields in what dst points to.
func unflatten(dst any, fields []field) error {
	root := reflect.ValueOf(dst).Elem()
	root.SetZero()
	var key string // of the map element whose value comes next
	for i, f := range fields {
		if err := set(root, f.key, f.text, &key); err != nil {
			return fmt.Errorf("%.60q: %w", f.key, err)
		}
		// An empty key has no field, and must not be taken for the one before.
		if next := i + 1; next < len(fields) && fields[next].key != strings.TrimSuffix(f.key, "Key")+"Value" {
			key = ""
		}
	}
	return nil
}

var errNoField = errors.New("no such field")

func set(v reflect.Value, path, text string, key *string) error {
	if path == "" {
		return setLeaf(v, text)
	}
	name, rest, _ := strings.Cut(path, ".")
	switch v.Kind() {
	case reflect.Struct:
		if f, ok := v.Type().FieldByName(name); ok && f.IsExported() {
			return set(v.FieldByIndex(f.Index), rest, text, key)
		}
	case reflect.Slice:
		i, err := strconv.Atoi(name)
		if err != nil || i < 0 || i > v.Len() {
			return errors.New("an element is missing before it")
		}
		if i == v.Len() {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
		}
		return set(v.Index(i), rest, text, key)
	case reflect.Map:
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		if rest == "" || rest == "Key" {
			*key, text = text, ""
		} else if rest != "Value" {
			break
		}
		v.SetMapIndex(reflect.ValueOf(*key), reflect.ValueOf(text))
		return nil
	}
	return errNoField
}

func setLeaf(v reflect.Value, text string) (err error) {
	switch dst := v.Addr().Interface().(type) {
	case *time.Time:
		*dst, err = time.Parse(time.RFC3339Nano, text)
	case *time.Duration:
		*dst, err = time.ParseDuration(text)
	case *[]byte:
		*dst = []byte(text)
	case *bool:
		*dst, err = strconv.ParseBool(text)
	default:
		switch {
		case v.Kind() == reflect.String:
			v.SetString(text)
		case v.CanInt():
			n, err := strconv.ParseInt(text, 10, v.Type().Bits())
			v.SetInt(n)
			return err
		case v.CanUint():
			n, err := strconv.ParseUint(text, 0, v.Type().Bits())
			v.SetUint(n)
			return err
		case text != "":
			return errNoField
		}
	}
	return err
}
