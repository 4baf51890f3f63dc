package workspace

import (
	"context"
	"encoding/json"
	"io/fs"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// A manager installs exactly what its lockfile says.
type manager struct{ language, name, lockfile, script string }

var managers = []manager{
	{"Go", "go", "go.mod", "go mod download"},
	{"JavaScript", "npm", "package-lock.json", "npm ci"},
	{"JavaScript", "npm", "npm-shrinkwrap.json", "npm ci"},
	{"JavaScript", "pnpm", "pnpm-lock.yaml", "pnpm install --frozen-lockfile"},
	{"JavaScript", "yarn", "yarn.lock", "case $(yarn --version) in 1.*) yarn install --frozen-lockfile;; *) yarn install --immutable;; esac"},
	{"JavaScript", "bun", "bun.lock", "bun install --frozen-lockfile"},
	{"JavaScript", "bun", "bun.lockb", "bun install --frozen-lockfile"},
	{"Python", "uv", "uv.lock", "uv sync --locked"},
	{"Python", "poetry", "poetry.lock", "poetry install"},
	{"Python", "pipenv", "Pipfile.lock", "pipenv sync --dev"},
	{"Rust", "cargo", "Cargo.lock", "cargo fetch --locked"},
	{"Ruby", "bundler", "Gemfile.lock", "BUNDLE_FROZEN=true bundle install"},
	{"PHP", "composer", "composer.lock", "composer install --no-interaction"},
}

// installers returns one script for each language that has a lockfile in dir.
func (w *Workspace) installers(ctx context.Context, dir string) (scripts []string, err error) {
	list, err := w.ReadDir(ctx, dir)
	if err != nil {
		return nil, err
	}
	found := slices.DeleteFunc(slices.Clone(managers), func(m manager) bool {
		return !slices.ContainsFunc(list, func(f driver.FileInfo) bool { return f.Name == m.lockfile })
	})
	if named := w.namedManager(ctx, dir); slices.ContainsFunc(found, func(m manager) bool { return m.name == named }) {
		found = slices.DeleteFunc(found, func(m manager) bool { return m.language == "JavaScript" && m.name != named })
	}
	found = slices.CompactFunc(found, func(a, b manager) bool { return a.name == b.name })
	for i, m := range found {
		if i > 0 && found[i-1].language == m.language {
			return nil, invalid("both %s and %s are there: delete the stale one, or name the command in a setup step", found[i-1].lockfile, m.lockfile)
		}
		scripts = append(scripts, m.script)
	}
	if len(scripts) == 0 {
		return nil, driver.Errorf(fs.ErrNotExist, "it has no known lockfile, or git ignores it: add one, or name the command in a setup step")
	}
	return scripts, nil
}

// namedManager is package.json's choice, if it makes one.
func (w *Workspace) namedManager(ctx context.Context, dir string) string {
	var text strings.Builder
	var pkg struct{ PackageManager string }
	if w.ReadRange(ctx, dir+"/package.json", 0, 1<<20, &text) != nil || json.Unmarshal([]byte(text.String()), &pkg) != nil {
		return ""
	}
	name, _, _ := strings.Cut(pkg.PackageManager, "@")
	return name
}
