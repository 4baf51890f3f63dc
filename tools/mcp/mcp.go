// Package mcp serves a [tools.Toolbox] over the Model Context Protocol.
package mcp

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandseam/sandseam/tools"
)

// NewServer returns a server of box's tools, with its prompt as the instructions.
// Questions go to the client's user, in place of [tools.Options.Asker].
func NewServer(box *tools.Toolbox, version string) *sdk.Server {
	server := sdk.NewServer(&sdk.Implementation{Name: "sandseam", Version: version}, &sdk.ServerOptions{
		Instructions: box.Prompt(),
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	for _, t := range box.Tools() {
		server.AddTool(&sdk.Tool{
			Name: t.Name, Description: t.Description, InputSchema: t.Schema,
			Annotations: &sdk.ToolAnnotations{
				ReadOnlyHint: t.Hints.ReadOnly, DestructiveHint: &t.Hints.Destructive,
				IdempotentHint: t.Hints.Idempotent, OpenWorldHint: &t.Hints.OpenWorld,
			},
		}, handler(t))
	}
	return server
}

// maxMessage leaves room for the largest arguments that a tool takes, so that
// the tool refuses larger ones and the session goes on.
const maxMessage = 128 << 20

// Serve serves one client until it closes in or ctx ends, and then closes box.
// Nothing but the protocol is written to out.
func Serve(ctx context.Context, box *tools.Toolbox, version string, in io.Reader, out io.Writer) error {
	// The server waits for its calls, which only this ends.
	defer context.AfterFunc(ctx, func() { _ = box.Close() })()
	err := NewServer(box, version).Run(ctx, &sdk.IOTransport{Reader: io.NopCloser(in), Writer: unclosed{out}, MaxLineLength: maxMessage})
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, box.Close())
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

func handler(t tools.Tool) sdk.ToolHandler {
	return func(ctx context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		q := &question{call: req}
		res := t.Call(tools.WithAsker(withProgress(ctx, req), q.ask), req.Params.Arguments)
		if q.pending != nil {
			return q.pending, nil
		}
		out := &sdk.CallToolResult{IsError: res.IsError}
		for _, c := range res.Content {
			if c.MediaType != "" {
				out.Content = append(out.Content, &sdk.ImageContent{Data: c.Image, MIMEType: c.MediaType})
			} else {
				out.Content = append(out.Content, &sdk.TextContent{Text: c.Text})
			}
		}
		return out, nil
	}
}

func withProgress(ctx context.Context, req *sdk.CallToolRequest) context.Context {
	token := req.Params.GetProgressToken()
	if token == nil {
		return ctx
	}
	return tools.WithProgress(ctx, func(p tools.Progress) {
		// If the client has gone, the call is cancelled anyway.
		_ = req.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{
			ProgressToken: token, Message: p.Message, Progress: float64(p.Done), Total: float64(p.Total),
		})
	})
}

// A question is asked by ending the call with a request for input. The call then
// comes again with the answer: from the client, or for a protocol older than
// 2026-07-28 from the SDK, which sends the elicitation itself.
type question struct {
	call    *sdk.CallToolRequest
	pending *sdk.CallToolResult
}

const approval = "approval"

func (q *question) ask(_ context.Context, req tools.Request) (bool, error) {
	can := q.call.ClientCapabilities()
	if can == nil || can.Elicitation == nil || can.Elicitation.Form == nil && can.Elicitation.URL != nil {
		return false, errors.New("this client cannot put questions to its user (it lacks elicitation), so the answer is no")
	}
	// An answer holds only for the question that was shown.
	state := fmt.Sprintf("%x", sha256.Sum256([]byte(req.Tool+"\x00"+req.Question)))
	if answer, ok := q.call.Params.InputResponses[approval].(*sdk.ElicitResult); ok && q.call.Params.RequestState == state {
		return answer.Action == "accept", nil
	}
	q.pending = &sdk.CallToolResult{RequestState: state, InputRequests: sdk.InputRequestMap{approval: &sdk.ElicitParams{
		Mode: "form", Message: req.Question, RequestedSchema: map[string]any{"type": "object", "properties": map[string]any{}},
	}}}
	return false, nil
}
