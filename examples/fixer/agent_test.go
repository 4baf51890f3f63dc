package main

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/sandbox/mock"
)

func appendFailure(content, failure string) string { return content + failure }

func TestFixEditsUntilTheCheckPasses(t *testing.T) {
	m := mock.New(t)
	m.Seed("notes", "a\n")
	m.On(check).Stderr("b\n").Exit(1)
	m.On(check).Stdout("ok\n")
	sb := m.Sandbox()

	edits, err := fix(t.Context(), sb, "notes", appendFailure)
	require.NoError(t, err)
	assert.Equal(t, 1, edits)
	assert.Equal(t, map[string]string{"notes": "a\nb\n"}, m.Files(sb.Name()))
}

func TestFixGivesUp(t *testing.T) {
	m := mock.New(t)
	m.Seed("notes", "")
	m.On(check).Always().Stderr("no").Exit(1)

	_, err := fix(t.Context(), m.Sandbox(), "notes", appendFailure)
	require.ErrorContains(t, err, "still fails")
	assert.Len(t, m.Calls(mock.OpWrite), maxEdits)
}

func TestFixStopsWhenCancelled(t *testing.T) {
	m := mock.New(t)
	hold := mock.NewHold()
	m.On(check).Wait(hold)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-hold.Reached()
		cancel()
	}()

	_, err := fix(ctx, m.Sandbox(), "notes", appendFailure)
	require.ErrorIs(t, err, context.Canceled)
	assert.Empty(t, m.Calls(mock.OpWrite))
}
