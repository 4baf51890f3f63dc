//go:build linux

// Package docs holds the manual to the product: its Go compiles, its commands
// run, and its links lead somewhere.
package docs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const top = "../.."

func pages(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, pattern := range []string{"/*.md", "/docs/*.md"} {
		names, err := filepath.Glob(top + pattern)
		require.NoError(t, err)
		for _, name := range names {
			data, err := os.ReadFile(name)
			require.NoError(t, err)
			texts[strings.TrimPrefix(name, top+"/")] = string(data)
		}
	}
	return texts
}

type block struct {
	page string
	line int
	text string
	// excuse is the reason in a comment "<!-- not run: … -->" above the block.
	excuse string
}

func (b block) String() string { return fmt.Sprintf("%s:%d", filepath.Base(b.page), b.line) }

var fence = regexp.MustCompile("(?ms)^(?:<!-- not run: ([^\n]+) -->\n)?```(\\w*)\n(.*?)^```$")

func blocks(t *testing.T, language string) (list []block) {
	for page, text := range pages(t) {
		for _, m := range fence.FindAllStringSubmatchIndex(text, -1) {
			if text[m[4]:m[5]] == language {
				list = append(list, block{page, 1 + strings.Count(text[:m[6]], "\n"), text[m[6]:m[7]], text[max(m[2], 0):max(m[3], 0)]})
			}
		}
	}
	require.NotEmpty(t, list)
	return list
}

func TestLinks(t *testing.T) {
	link, heading, dropped := regexp.MustCompile(`\]\(([^)#: ]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	all := pages(t)
	for page, text := range all {
		for _, m := range link.FindAllStringSubmatch(fence.ReplaceAllString(text, ""), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			_, err := os.Stat(filepath.Join(top, target))
			assert.NoError(t, err, page)
			anchors := []string{""}
			for _, h := range heading.FindAllStringSubmatch(all[target], -1) {
				anchors = append(anchors, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, m[2], "%s links to %s", page, target)
		}
		if strings.HasPrefix(page, "docs/") {
			assert.True(t, strings.Contains(all["README.md"], "("+page), "the README does not list %s", page)
		}
	}
}
