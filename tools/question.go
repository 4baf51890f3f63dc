package tools

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sandseam/sandseam/sandbox"
)

const (
	// maxQuestion bounds what a person is shown. A question is never cut, since
	// the part left out would be approved unseen.
	maxQuestion = 32 << 10
	// minSecretPart is the shortest line or value of a secret that is hidden by itself.
	minSecretPart = 8
)

// forPerson returns req with a question that is safe to show, and no secret value.
func (b *Toolbox) forPerson(ctx context.Context, req Request) (Request, error) {
	hide, err := b.secretHider(ctx)
	if err != nil {
		return req, fmt.Errorf("refused: this needs the user's approval, and the question could not be written: %w", err)
	}
	req.Command, req.Paths = hide.Replace(req.Command), slices.Clone(req.Paths)
	for i, name := range req.Paths {
		req.Paths[i] = hide.Replace(name)
	}
	switch {
	case req.Command != "":
		dir := hide.Replace(b.shell.Dir())
		if len(req.Paths) > 0 {
			dir = req.Paths[0]
		}
		req.Question = fmt.Sprintf("Run %q in %q?", req.Command, dir)
	case req.Question != "":
		req.Question = escapeControls(hide.Replace(req.Question))
	case len(req.Paths) > 0:
		req.Question = fmt.Sprintf("Use the %s tool on %s in the sandbox?", req.Tool, quoteAll(req.Paths))
	default:
		req.Question = fmt.Sprintf("Use the %s tool in the sandbox?", req.Tool)
	}
	if len(req.Question) > maxQuestion {
		return req, fmt.Errorf("refused: this needs the user's approval, and is too long to show them (over %d bytes): split it up", maxQuestion)
	}
	return req, nil
}

// secretHider replaces the secrets that the model can have seen, quoted or not.
func (b *Toolbox) secretHider(ctx context.Context) (*strings.Replacer, error) {
	sb := b.sandbox()
	secrets := slices.Collect(maps.Values(b.opts.Mounts.Secrets))
	for _, m := range sb.Info().Mounts {
		if m.Kind != sandbox.MountSecret {
			continue
		}
		data, err := sb.ReadFile(ctx, m.Target)
		if err != nil {
			return nil, err
		}
		secrets = append(secrets, data)
	}
	var texts []string
	for _, data := range secrets {
		whole := strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF"))
		quoted := strconv.Quote(whole)
		texts = append(texts, whole, quoted[1:len(quoted)-1])
		for line := range strings.Lines(whole) {
			_, value, _ := strings.Cut(line, "=")
			for _, part := range []string{line, value} {
				if part = strings.Trim(part, " \t\r\n'\""); len(part) >= minSecretPart {
					texts = append(texts, part)
				}
			}
		}
	}
	// The replacer takes the first that matches, which must be the longest.
	slices.SortFunc(texts, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, text := range texts {
		if text != "" {
			pairs = append(pairs, text, "[secret]")
		}
	}
	return strings.NewReplacer(pairs...), nil
}

func quoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = strconv.Quote(name)
	}
	return strings.Join(quoted, ", ")
}

// escapeControls spells out what a terminal would act on or not show.
func escapeControls(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
