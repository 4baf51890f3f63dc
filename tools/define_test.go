package tools

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/mock"
)

func TestBadArgumentsNameTheField(t *testing.T) {
	m := mock.New(t)
	b, err := New(m.Sandbox(), Options{})
	require.NoError(t, err)
	before := len(m.Calls())
	for _, c := range [][3]string{
		{"bash", ``, `"command" is required`},
		{"bash", `{"command":null}`, `"command" is required`},
		{"bash", `{"command":""}`, `"command" must not be empty`},
		{"bash", `{"command":"a\u0000"}`, `"command" must not hold a NUL`},
		{"bash", `{"Command":"x"}`, `no argument "Command": this tool takes {command, timeout`},
		{"bash", `{"command":"x","timeout":"5"}`, `"timeout" must be of type number`},
		{"bash", `{"command":"x","timeout":-1}`, `"timeout" must be at least 0`},
		{"bash", `{"command":"x","timeout":120000}`, `"timeout" must be at most 86400`},
		{"bash", `["x"]`, `must be a JSON object`},
		{"bash", `{"command":`, `not valid JSON`},
		{"bash", `{"command":"ls","command":"rm -r ."}`, `duplicate object member name "command"`},
		{"write", `{"path":"f","content":"half of a pair: \ud83d"}`, `invalid surrogate pair`},
		{"write", "{\"path\":\"f\",\"content\":\"caf\xe9\"}", `invalid UTF-8 within "/content"`},
		{"read", `{"path":"f","limit":1.5}`, `"limit" must be of type integer`},
		{"write", `{"path":"f","content": [1] }`, `"content" must be of type string, not [1]`},
		{"write", `{"path":"f","content":}`, `not valid JSON`},
		{"write", `{"path":"f"}`, `"content" is required`},
		{"edit", `{"path":"f","old":"a"}`, `"new" is required`},
		{"path_set", `{"entries":[""]}`, `"entries"`},
		{"nosuch", `{}`, `the tools are bash, `},
	} {
		res := b.Call(t.Context(), c[0], json.RawMessage(c[1]))
		assert.True(t, res.IsError, c[1])
		assert.Contains(t, res.Text(), c[2])
	}
	assert.Len(t, m.Calls(), before)
	for _, tool := range b.Tools() {
		assert.True(t, json.Valid(tool.Schema), tool.Name)
	}
	require.NoError(t, b.Close())
	assert.Contains(t, b.Call(t.Context(), "list", nil).Text(), "closed")
}

func TestTextIsUnescaped(t *testing.T) {
	sb := mock.New(t).Sandbox()
	b, err := New(sb, Options{})
	require.NoError(t, err)
	res := b.Call(t.Context(), "write", json.RawMessage(` { "content" : "é\"\\\/\n\u0000\ud83d\ude00" , "path":"\u0066" } `))
	require.False(t, res.IsError, res.Text())
	data, err := sb.ReadFile(t.Context(), "f")
	require.NoError(t, err)
	assert.Equal(t, "é\"\\/\n\x00😀", string(data))
}

func TestTheMockAnswersTheBareCommand(t *testing.T) {
	m := mock.New(t)
	m.Seed("f", "a\nb\n")
	m.On("go test ./...").Stdout("FAIL\n").Stderr("why\n").Exit(1)
	b, err := New(m.Sandbox(), Options{})
	require.NoError(t, err)
	assert.Equal(t, "FAIL\nwhy\n[Exit code 1.]", b.Call(t.Context(), "bash", json.RawMessage(`{"command":"go test ./..."}`)).Text())
	assert.Equal(t, "2\tb\n", b.Call(t.Context(), "read", json.RawMessage(`{"path":"f","offset":2.0,"limit":null}`)).Text())
}
