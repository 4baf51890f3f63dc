package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxPage = 100

var listParams = []string{"metadata", "state", "template", "startedAfter", "order", "limit", "nextToken"}

// A filter is the query of a listing.
type filter struct {
	metadata   map[string]string
	states     []string
	template   string
	after      time.Time
	descending bool
	limit      int
	// cursor is the position of the last sandbox on the page before.
	cursor string
}

func parseFilter(query url.Values) (f filter, err error) {
	f = filter{descending: true, limit: maxPage}
	for name, values := range query {
		value, ok := strings.Join(values, ","), true
		switch name {
		case "metadata":
			f.metadata, err = parseMetadata(value)
		case "state":
			f.states = strings.Split(value, ",")
			ok = !slices.ContainsFunc(f.states, func(state string) bool { return state != "running" && state != "paused" })
		case "template":
			f.template = value
		case "startedAfter":
			f.after, err = time.Parse(time.RFC3339Nano, value)
		case "order":
			f.descending, ok = value == "desc", value == "desc" || value == "asc"
		case "limit":
			f.limit, err = strconv.Atoi(value)
			f.limit, ok = min(f.limit, maxPage), f.limit > 0
		case "nextToken":
			f.cursor, ok = value, value == "" || strings.Index(value, "-") == stampSize
		}
		if err != nil || !ok {
			return f, invalid("bad %s %.100q", name, value)
		}
	}
	return f, nil
}

// parseMetadata reads a query whose keys and values the SDKs have escaped twice.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	metadata := map[string]string{}
	for key, values := range pairs {
		if len(values) > 1 {
			return nil, invalid("a key is repeated")
		}
		name, nameErr := url.PathUnescape(key)
		value, valueErr := url.PathUnescape(values[0])
		metadata[name], err = value, cmp.Or(err, nameErr, valueErr)
	}
	return metadata, err
}

const stampSize = 20

// position sorts by age, and stays the same when other sandboxes come and go.
func (b box) position() string {
	return fmt.Sprintf("%0*d-%s", stampSize, b.Created.UnixNano(), b.Name)
}

func (f filter) compare(a, b string) int {
	if f.descending {
		return strings.Compare(b, a)
	}
	return strings.Compare(a, b)
}

func (f filter) admits(b box) bool {
	for key, want := range f.metadata {
		if got, has := b.Metadata[key]; !has || got != want {
			return false
		}
	}
	return (f.states == nil || slices.Contains(f.states, b.state())) && cmp.Or(f.template, b.Template) == b.Template &&
		!b.Created.Before(f.after) && (f.cursor == "" || f.compare(f.cursor, b.position()) < 0)
}

func (c *call) list() error {
	f, err := parseFilter(c.query)
	if err != nil {
		return err
	}
	infos, err := c.sandboxes.List(c.ctx)
	if err != nil {
		return err
	}
	if !strings.HasPrefix(c.r.URL.Path, "/v2/") {
		f.states, f.limit = []string{"running"}, len(infos) // the older route has no pages
	}
	var found []box
	for _, info := range infos {
		if b, ours := boxOf(info); ours && !b.over() && f.admits(b) {
			found = append(found, b)
		}
	}
	slices.SortFunc(found, func(a, b box) int { return f.compare(a.position(), b.position()) })
	if len(found) > f.limit {
		found = found[:f.limit]
		c.w.Header().Set("X-Next-Token", found[f.limit-1].position())
	}
	page := make([]object, len(found))
	for i, b := range found {
		page[i] = c.description(b)
	}
	return c.json(http.StatusOK, page)
}
