// Package tools gives a model its tools in a sandbox: a shell, background jobs,
// files, search, PATH and mounts. It uses no model vendor's types.
//
//	box, err := tools.New(sb, tools.Options{})
//	defer box.Close()
//	for _, t := range box.Tools() {
//		// Offer t.Name, t.Description and t.Schema to the model.
//	}
//	res := box.Call(ctx, "bash", json.RawMessage(`{"command": "go test ./..."}`))
package tools

import (
	"context"
	"encoding/json"
	"strings"
)

// A Tool is one thing that a model can ask for.
type Tool struct {
	Name        string
	Description string
	// Schema is the JSON schema of the arguments, which are an object.
	Schema json.RawMessage
	Hints  Hints
	// Call does the work. It is safe for concurrent use, and every failure is a
	// Result that the model can act on.
	Call func(ctx context.Context, args json.RawMessage) Result
}

// Hints tell a client how a tool behaves. They enforce nothing.
type Hints struct {
	// ReadOnly means that the tool changes nothing.
	ReadOnly bool
	// Destructive means that it may overwrite or delete.
	Destructive bool
	// Idempotent means that repeating a call has no further effect.
	Idempotent bool
	// OpenWorld means that it may reach beyond the sandbox.
	OpenWorld bool
}

// A Result is what the model gets back.
type Result struct {
	Content []Content
	IsError bool
}

// Content is text or, when MediaType is set, an image.
type Content struct {
	// Text is valid UTF-8.
	Text string
	// Image is the content of an image file, of a MediaType such as "image/png".
	Image     []byte
	MediaType string
}

// Text returns the text of r, without its images.
func (r Result) Text() string {
	var parts []string
	for _, c := range r.Content {
		if c.MediaType == "" {
			parts = append(parts, c.Text)
		}
	}
	return strings.Join(parts, "\n")
}

// textResult makes a result of text, in which bytes that are not UTF-8 become U+FFFD.
func textResult(text string) Result {
	return Result{Content: []Content{{Text: strings.ToValidUTF8(text, "\uFFFD")}}}
}

// maxMessage bounds an error, which may quote the arguments or the sandbox.
const maxMessage = 8 << 10

func errorResult(err error) Result {
	res := textResult(shorten(err.Error(), maxMessage))
	res.IsError = true
	return res
}

// shorten cuts text to at most limit bytes and an ellipsis.
func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// Progress is the state of a call that is under way.
type Progress struct {
	Message string
	// Done grows from one report to the next. Total is 0 when it is unknown.
	Done, Total int64
}

type progressKey struct{}

// WithProgress returns a context whose calls report to fn. The reports of one
// call do not overlap, and none comes after it has returned.
func WithProgress(ctx context.Context, fn func(Progress)) context.Context {
	return context.WithValue(ctx, progressKey{}, fn)
}

func report(ctx context.Context, p Progress) {
	if fn, _ := ctx.Value(progressKey{}).(func(Progress)); fn != nil {
		fn(p)
	}
}
