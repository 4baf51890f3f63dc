package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

type node struct {
	Ref      string `json:"$ref"`
	Name, In string
	Required bool
	Content  map[string]struct{ Schema *node }
}

type document struct {
	Paths map[string]map[string]struct {
		Parameters  []node
		RequestBody node
		Responses   map[string]node
	}
	Components struct {
		Parameters, Responses map[string]node
		Schemas               map[string]struct{ Properties map[string]any }
	}
	mux     *http.ServeMux
	schemas map[string]*jsonschema.Schema
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var api = sync.OnceValue(func() *document {
	d := &document{mux: http.NewServeMux(), schemas: map[string]*jsonschema.Schema{}}
	must(0, json.Unmarshal(openAPI, d))
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	compiler.AssertContent()
	must(0, compiler.AddResource("openapi.json", must(jsonschema.UnmarshalJSON(bytes.NewReader(openAPI)))))
	for name := range d.Components.Schemas {
		d.schemas[name] = compiler.MustCompile("openapi.json#/components/schemas/" + name)
	}
	for path, operations := range d.Paths {
		for method := range operations {
			d.mux.Handle(strings.ToUpper(method)+" "+path, http.NotFoundHandler())
		}
	}
	return d
})

func (n node) target() string { return n.Ref[strings.LastIndex(n.Ref, "/")+1:] }

func (d *document) validate(t *testing.T, schema *node, text string) {
	t.Helper()
	if schema == nil || schema.Ref == "" {
		return
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(strings.TrimPrefix(text, "\ufeff")))
	if assert.NoError(t, err, text) {
		assert.NoError(t, d.schemas[schema.target()].Validate(value), text)
	}
}

// conforms checks every reply, and every request that was accepted.
func conforms(t *testing.T, req *http.Request, sent string, a answer) {
	t.Helper()
	d := api()
	_, pattern := d.mux.Handler(req)
	method, path, routed := strings.Cut(pattern, " ")
	if !routed {
		d.validate(t, &node{Ref: "Error"}, a.body)
		return
	}
	operation := d.Paths[path][strings.ToLower(method)]
	response, listed := operation.Responses[strconv.Itoa(a.status)]
	assert.True(t, listed, "%s answered %d, which the document lacks", pattern, a.status)
	if response.Ref != "" {
		response = d.Components.Responses[response.target()]
	}
	mediaType, _, _ := mime.ParseMediaType(a.header.Get("Content-Type"))
	content, listed := response.Content[mediaType]
	assert.True(t, listed || len(response.Content) == 0 && a.body == "", "%s answered with %q", pattern, mediaType)
	for line := range strings.Lines(a.body) {
		d.validate(t, content.Schema, line)
	}
	if a.status < 300 && sent != "" && !isArchive(req) {
		d.validate(t, operation.RequestBody.Content[httpapi.TypeJSON].Schema, sent)
	}
}

func TestTheDocumentHasExactlyTheRoutes(t *testing.T) {
	documented, served := map[string][]string{}, map[string][]string{}
	for path, operations := range api().Paths {
		for method, operation := range operations {
			query := []string{}
			for _, p := range operation.Parameters {
				if p.Ref != "" {
					p = api().Components.Parameters[p.target()]
				}
				if p.In == "query" && p.Name != httpapi.QueryID {
					query = append(query, p.Name)
				}
			}
			documented[strings.ToUpper(method)+" "+path] = query
		}
	}
	for _, rt := range routes {
		served[rt.method+" "+rt.path] = append([]string{}, rt.query...)
	}
	assert.Equal(t, served, documented)
	assert.Equal(t, string(openAPI), newRig(t, Options{}).do("GET /v1/openapi.json", "").is(200).body)
}

func TestTheSchemasHaveExactlyTheFields(t *testing.T) {
	for _, v := range []any{
		httpapi.Spec{}, httpapi.Limits{}, httpapi.Mount{}, httpapi.Sandbox{}, httpapi.List{}, httpapi.Open{}, httpapi.Prune{}, httpapi.Exec{},
		httpapi.Exit{}, httpapi.Result{}, httpapi.Event{}, httpapi.Seed{}, httpapi.Egress{}, httpapi.BoundSecret{}, httpapi.Error{}, httpapi.Health{}, httpapi.PlainExec{},
		httpapi.PlainResult{}, httpapi.PlainPut{}, httpapi.PlainGet{}, httpapi.PlainFile{}, httpapi.PlainSeed{}, httpapi.PlainDone{},
		driver.Capabilities{}, driver.Stats{}, driver.Room{}, driver.PruneReport{}, driver.PruneItem{},
	} {
		typ := reflect.TypeOf(v)
		var fields []string
		for _, f := range reflect.VisibleFields(typ) {
			if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); !f.Anonymous {
				fields = append(fields, name)
			}
		}
		assert.ElementsMatch(t, fields, slices.Collect(maps.Keys(api().Components.Schemas[typ.Name()].Properties)), typ.Name())
	}
}

// sample returns a valid request to a route, about the sandbox or session "box".
func sample(t *testing.T, rt route) (target, body string, header []string) {
	target = rt.method + " " + strings.NewReplacer("{name}", "box", "{session}", "box").Replace(rt.path)
	if slices.Contains(rt.query, "path") {
		target += "?path=file"
	}
	switch rt.method + " " + rt.path {
	case "POST " + boxes:
		body = `{"name": "box"}`
	case "POST " + sandboxPath + "/exec":
		body = `{"script": "rm file"}`
	case "PUT " + sandboxPath + "/egress":
		body = `{"allow": ["a.test"]}`
	case "PUT " + sandboxPath + "/files":
		body = "changed"
	case "POST " + sandboxPath + "/seed":
		return target + "?overwrite=true", archive(t, "file", "changed"), []string{"Content-Type", httpapi.TypeTar}
	case "POST /{session}/exec":
		body = `{"command": "rm file", "timeout_secs": 0}`
	case "POST /{session}/put":
		body = `{"path": "/file", "content_base64": ""}`
	case "POST /{session}/get":
		body = `{"path": "/file"}`
	case "POST /{session}/seed":
		body = fmt.Sprintf(`{"tarball_base64": %s}`, must(json.Marshal([]byte(archive(t, "file", "changed")))))
	default:
		require.False(t, api().Paths[rt.path][strings.ToLower(rt.method)].RequestBody.Required, "give this route a sample body")
	}
	return target, body, nil
}
