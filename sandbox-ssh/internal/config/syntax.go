package config

import (
	"errors"
	"os"
	"path"
	"strings"
)

// ReadLines returns the lines of a text file, without a BOM or outer blanks.
func ReadLines(file string) ([]string, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	text := strings.TrimPrefix(string(data), "\ufeff")
	if strings.Contains(text, "\x00") {
		return nil, errors.New(file + " is UTF-16 or not text: save it as UTF-8")
	}
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = strings.TrimSpace(lines[i])
	}
	return lines, nil
}

// A directive is one line of a configuration.
type directive struct {
	where string // file:line
	name  string // as written
	key   string // in lower case
	raw   string // all that follows the name
	args  []string
}

func parseLine(line string) (d directive, err error) {
	end := strings.IndexAny(line+" ", " \t=")
	d.name, d.key = line[:end], strings.ToLower(line[:end])
	d.raw = strings.TrimLeft(strings.TrimPrefix(strings.TrimLeft(line[end:], " \t"), "="), " \t")
	if d.args, err = splitWords(d.raw); err == nil && len(d.args) == 0 {
		err = errors.New("it needs a value")
	}
	return d, err
}

// splitWords follows ssh: both kinds of quote group, a backslash escapes only
// quotes, itself and a space, and # starts a comment only where a word would start.
func splitWords(text string) (words []string, err error) {
	for {
		if text = strings.TrimLeft(text, " \t"); text == "" || text[0] == '#' {
			return words, nil
		}
		var word []byte
		var quote byte
		for ; text != "" && (quote != 0 || text[0] != ' ' && text[0] != '\t'); text = text[1:] {
			switch c := text[0]; {
			case c == '\\' && len(text) > 1 && (strings.IndexByte(`'"\`, text[1]) >= 0 || quote == 0 && text[1] == ' '):
				text = text[1:]
				word = append(word, text[0])
			case quote == 0 && (c == '"' || c == '\''):
				quote = c
			case c == quote:
				quote = 0
			default:
				word = append(word, c)
			}
		}
		if quote != 0 {
			return nil, errors.New("a quote is not closed")
		}
		words = append(words, string(word))
	}
}

// Matches reports whether name matches one of the patterns, and none of those
// that start with "!". Only * and ? are special.
func Matches(name string, patterns ...string) (found bool) {
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		pattern = strings.ReplaceAll(strings.ReplaceAll(pattern, `\`, `\\`), "[", `\[`)
		if ok, _ := path.Match(pattern, name); ok && negated {
			return false
		} else if ok {
			found = true
		}
	}
	return found
}

// MatchesList is [Matches] for patterns between commas, in any case.
func MatchesList(name, list string) bool {
	return Matches(strings.ToLower(name), strings.Split(strings.ToLower(list), ",")...)
}
