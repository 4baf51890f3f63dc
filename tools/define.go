package tools

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxArguments bounds the JSON of one call.
	maxArguments = 64 << 20
	// maxQuoted bounds an argument that a message repeats.
	maxQuoted = 200
)

// A definition describes a tool whose arguments are the struct A.
//
// A field is a string, bool, int, int64, float64 or []string, or a pointer to
// one. Its tags are json (required unless omitempty), doc, and optionally enum
// (comma-separated), min and max. A string must hold no NUL, and a required one
// must not be empty, unless it is tagged text:"any".
type definition[A any] struct {
	name, description string
	hints             Hints
	// check validates, may fill in defaults, and says what is to be approved. It
	// changes nothing in the sandbox.
	check func(ctx context.Context, args *A) (Request, error)
	run   func(ctx context.Context, args A) (Result, error)
}

// define adds a tool to b. Only New may call it.
func define[A any](b *Toolbox, d definition[A]) {
	fields := fieldsOf(reflect.TypeFor[A]())
	call := func(ctx context.Context, raw jsontext.Value) (Result, error) {
		var args A
		if err := decode(raw, fields, reflect.ValueOf(&args).Elem()); err != nil {
			return Result{}, err
		}
		var req Request
		if d.check != nil {
			var err error
			if req, err = d.check(ctx, &args); err != nil {
				return Result{}, err
			}
		}
		req.Tool = d.name
		if err := b.approve(ctx, req); err != nil {
			return Result{}, err
		}
		return d.run(ctx, args)
	}
	b.tools = append(b.tools, Tool{
		Name: d.name, Description: d.description, Schema: schemaOf(fields), Hints: d.hints,
		Call: func(ctx context.Context, raw jsontext.Value) Result {
			if !b.enter() {
				return errorResult(errors.New("the tools are closed"))
			}
			defer b.calls.Done()
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(b.life, cancel)()
			res, err := call(ctx, raw)
			if err != nil {
				return errorResult(err)
			}
			return res
		},
	})
}

// A field is one argument. Its exported part is its schema.
type field struct {
	Type        string   `json:"type"`
	Items       *field   `json:"items,omitempty"`
	Description string   `json:"description,omitempty"`
	Enum        []string `json:"enum,omitempty"`
	Minimum     *float64 `json:"minimum,omitempty"`
	Maximum     *float64 `json:"maximum,omitempty"`

	name              string
	index             int
	required, anyText bool
}

func fieldsOf(t reflect.Type) []field {
	var fields []field
	for f := range t.Fields() {
		if !f.IsExported() {
			continue
		}
		name, option, _ := strings.Cut(f.Tag.Get("json"), ",")
		out := field{
			Type: jsonType(f.Type), Description: f.Tag.Get("doc"), Minimum: bound(f.Tag.Get("min")), Maximum: bound(f.Tag.Get("max")),
			name: name, index: f.Index[0], required: option == "", anyText: f.Tag.Get("text") == "any",
		}
		if enum := f.Tag.Get("enum"); enum != "" {
			out.Enum = strings.Split(enum, ",")
		}
		if out.Type == "array" {
			out.Items = &field{Type: "string"}
		}
		fields = append(fields, out)
	}
	return fields
}

func bound(tag string) *float64 {
	n, err := strconv.ParseFloat(tag, 64)
	if err != nil {
		return nil
	}
	return &n
}

func jsonType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return jsonType(t.Elem())
	case reflect.String:
		return "string"
	case reflect.Bool:
		return "boolean"
	case reflect.Int, reflect.Int64:
		return "integer"
	case reflect.Float64:
		return "number"
	case reflect.Slice:
		return "array"
	}
	panic("tools: an argument cannot be a " + t.String())
}

// schemaOf keeps the fields in order, since models write arguments in that order.
func schemaOf(fields []field) jsontext.Value {
	var properties, required []string
	for _, f := range fields {
		schema, _ := json.Marshal(f) // only strings and finite numbers
		properties = append(properties, fmt.Sprintf("%q:%s", f.name, schema))
		if f.required {
			required = append(required, strconv.Quote(f.name))
		}
	}
	return fmt.Appendf(nil, `{"type":"object","properties":{%s},"required":[%s],"additionalProperties":false}`,
		strings.Join(properties, ","), strings.Join(required, ","))
}

// decode fills the struct into. A null stands for an argument that is left out.
func decode(raw jsontext.Value, fields []field, into reflect.Value) error {
	if len(raw) > maxArguments {
		return fmt.Errorf("the arguments hold %d bytes: the most is %d", len(raw), maxArguments)
	}
	var given map[string]jsontext.Value
	if len(bytes.TrimSpace(raw)) > 0 {
		err := json.Unmarshal(raw, &given, json.WithUnmarshalers(json.UnmarshalFromFunc(func(dec *jsontext.Decoder, v *jsontext.Value) error {
			// A part of raw, in place of a copy.
			value, err := dec.ReadValue()
			*v = raw[int(dec.InputOffset())-len(value) : dec.InputOffset()]
			return err
		})))
		if _, ok := errors.AsType[*json.SemanticError](err); ok {
			return fmt.Errorf("the arguments must be a JSON object, not %s", excerpt(raw))
		} else if err != nil {
			return fmt.Errorf("the arguments are not valid JSON: %w", err)
		}
	}
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no argument %q: this tool takes {%s}", shorten(name, maxQuoted), strings.Join(names, ", "))
		}
	}
	for _, f := range fields {
		if err := f.set(into.Field(f.index), given[f.name]); err != nil {
			return fmt.Errorf("argument %q %w", f.name, err)
		}
	}
	return nil
}

// excerpt shortens raw without copying all of it.
func excerpt(raw jsontext.Value) string {
	return shorten(string(raw[:min(len(raw), maxQuoted+1)]), maxQuoted)
}

func (f field) set(v reflect.Value, raw jsontext.Value) error {
	if raw == nil || string(raw) == "null" {
		if f.required {
			return errors.New("is required")
		}
		return nil
	}
	n, err := strconv.ParseFloat(excerpt(raw), 64)
	if err == nil && f.Type == "integer" && n == math.Trunc(n) && math.Abs(n) < 1<<53 {
		raw = strconv.AppendInt(nil, int64(n), 10) // to JSON schema, 3.0 is an integer
	}
	if v.Kind() == reflect.String && raw.Kind() == '"' {
		// It can be a whole file, which Unmarshal would check a second time.
		text, _ := jsontext.AppendUnquote(make([]byte, 0, len(raw)), raw) // decode checked it
		v.SetString(string(text))
	} else if json.Unmarshal(raw, v.Addr().Interface()) != nil {
		return fmt.Errorf("must be of type %s, not %s", f.Type, excerpt(raw))
	}
	switch {
	case f.Minimum != nil && n < *f.Minimum:
		return fmt.Errorf("must be at least %s", strconv.FormatFloat(*f.Minimum, 'f', -1, 64))
	case f.Maximum != nil && n > *f.Maximum:
		return fmt.Errorf("must be at most %s", strconv.FormatFloat(*f.Maximum, 'f', -1, 64))
	case f.Type != "string" || f.anyText:
		return nil
	}
	switch text := reflect.Indirect(v).String(); {
	case text == "" && f.required:
		return errors.New("must not be empty")
	case strings.ContainsRune(text, 0):
		return errors.New("must not hold a NUL character")
	case text != "" && f.Enum != nil && !slices.Contains(f.Enum, text):
		return fmt.Errorf("must be one of %s, not %q", strings.Join(f.Enum, ", "), shorten(text, maxQuoted))
	}
	return nil
}
