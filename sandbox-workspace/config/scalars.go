package config

import (
	"crypto/sha256"
	"fmt"
	"math"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// image is a path only if it is written as one.
func (v value) image() string {
	if text := v.text(); !filepath.IsAbs(text) && strings.IndexAny(text, "./~") != 0 {
		return text
	}
	return v.hostPath()
}

// workspace fills in {project}, which no two projects share.
func (v value) workspace() string {
	sum := sha256.Sum256([]byte(v.f.project))
	name := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(filepath.Base(v.f.project)))
	dir := path.Clean(strings.ReplaceAll(v.slashed(), "{project}", fmt.Sprintf("%s-%x", name, sum[:4])))
	if !path.IsAbs(dir) || dir == "/" || strings.Contains(dir, "{") {
		v.fail("%s must be an absolute path, such as /work/{project}", v.key)
	}
	return dir
}

func (v value) user() string {
	if id, ok := v.v.(int64); ok {
		return fmt.Sprint(id)
	}
	return v.text()
}

func (v value) size() int64 {
	n, err := units.RAMInBytes(fmt.Sprint(v.v))
	if v.given() && (err != nil || n <= 0 || n > 1<<60) {
		v.fail(`%s must be a size such as "512m" or "2g"`, v.key)
	}
	return max(n, 0)
}

func (v value) number() float64 {
	if whole, ok := v.v.(int64); ok {
		v.v = float64(whole)
	}
	n := as[float64](v, "a number, with no quotes")
	if n <= 0 || math.IsNaN(n) || math.IsInf(n, 0) {
		v.fail("%s must be above 0", v.key)
	}
	return n
}

func (v value) count() int {
	n := as[int64](v, "a whole number, with no quotes")
	if v.given() && (n <= 0 || n > math.MaxInt32) {
		v.fail("%s must be from 1 to %d", v.key, math.MaxInt32)
	}
	return int(n)
}

func (v value) duration() time.Duration {
	d, err := time.ParseDuration(fmt.Sprint(v.v))
	if err != nil || d <= 0 {
		v.fail(`%s must be a time such as "90s" or "8h"`, v.key)
	}
	return d
}
