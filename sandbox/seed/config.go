package seed

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A setting is one line of a git config file. Section and key are lower-case.
type setting struct{ section, subsection, key, value string }

// carried lists the settings that enter a sandbox, by section. Any other may
// hold a credential, or name a program or a path of the host.
var carried = map[string]string{
	"core": "repositoryformatversion bare filemode symlinks autocrlf eol safecrlf whitespace quotepath " +
		"logallrefupdates sparsecheckout sparsecheckoutcone commentchar",
	"extensions": "objectformat compatobjectformat refstorage partialclone preciousobjects",
	"index":      "sparse version",
	"user":       "name email",
	"remote":     "url pushurl fetch push tagopt promisor partialclonefilter pushdefault",
	"branch":     "remote pushremote merge rebase",
	"submodule":  "url active branch ignore",
	"pull":       "rebase ff",
	"push":       "default",
	"merge":      "ff conflictstyle",
}

// formatConfig writes the settings that are safe to carry.
func formatConfig(settings []setting) string {
	name := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	value := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	var out strings.Builder
	var last string
	for _, s := range settings {
		// An ext:: address is a command line.
		if !slices.Contains(strings.Fields(carried[s.section]), s.key) || strings.HasPrefix(s.value, "ext::") {
			continue
		}
		header := s.section
		if s.subsection != "" {
			header += ` "` + name.Replace(scrub(s.subsection)) + `"`
		}
		if header != last {
			fmt.Fprintf(&out, "[%s]\n", header)
			last = header
		}
		text := value.Replace(scrub(s.value))
		if strings.ContainsAny(text, "#;\t\r") || text != strings.TrimSpace(text) {
			text = `"` + text + `"`
		}
		fmt.Fprintf(&out, "\t%s = %s\n", s.key, text)
	}
	return out.String()
}

var patterns = sync.OnceValue(func() (p struct{ url, header, key *regexp.Regexp }) {
	p.url = regexp.MustCompile(`([A-Za-z][A-Za-z0-9+.-]*://)([^/\n]*@)?([^\s?#'"]*)([?#][^\s'"]*)?`)
	p.header = regexp.MustCompile(`^\[([A-Za-z0-9-]+)(?:\.([A-Za-z0-9.-]*))?(?:[ \t]+"((?:[^"\\\n]|\\.)*)")?\]`)
	p.key = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9-]*)[ \t]*(=?)`)
	return p
})

// scrub takes the user, the password and the query out of each URL in text. An
// ssh URL keeps its user, which is no secret and is needed.
func scrub(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	url := patterns().url
	return url.ReplaceAllStringFunc(text, func(match string) string {
		m := url.FindStringSubmatch(match)
		if strings.Contains(m[1], "ssh") && !strings.Contains(m[2], ":") {
			return m[1] + m[2] + m[3]
		}
		return m[1] + m[3]
	})
}

// parseConfig reads the syntax of git-config(1). It follows no includes.
func parseConfig(text string) ([]setting, error) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	var settings []setting
	var s setting
	for rest := text; ; {
		if rest = strings.TrimLeft(rest, " \t\r\n"); rest == "" {
			return settings, nil
		}
		start, ok := len(text)-len(rest), true
		if rest[0] == '#' || rest[0] == ';' {
			_, rest, _ = strings.Cut(rest, "\n")
		} else if m := patterns().header.FindStringSubmatch(rest); m != nil {
			s.section, s.subsection = strings.ToLower(m[1]), strings.ToLower(m[2])+unescapeName(m[3])
			rest = rest[len(m[0]):]
		} else if m := patterns().key.FindStringSubmatch(rest); m != nil {
			s.key, s.value, rest = strings.ToLower(m[1]), "true", rest[len(m[0]):]
			if m[2] != "" {
				s.value, rest, ok = parseValue(rest)
			}
			settings = append(settings, s)
		} else {
			ok = false
		}
		if !ok {
			return nil, invalid("line %d is not valid git config", 1+strings.Count(text[:start], "\n"))
		}
	}
}

func unescapeName(s string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	return strings.NewReplacer(`\\`, `\`, `\`, "").Replace(s)
}

func parseValue(text string) (value, rest string, ok bool) {
	var out []byte
	quoted, end := false, 0 // out[end:] is space that counts only if more follows
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\n', !quoted && (c == '#' || c == ';'):
			return string(out[:end]), text[i:], !quoted
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			out = append(out, c)
		case i+1 < len(text):
			i++
			if n := strings.IndexByte(`\"ntb`, text[i]); n >= 0 {
				out = append(out, "\\\"\n\t\b"[n])
			} else if text[i] != '\n' {
				return "", "", false
			}
		}
		end = len(out)
	}
	return string(out[:end]), "", !quoted
}
