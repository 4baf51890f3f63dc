package test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type importerFunc func(path string) (*types.Package, error)

func (f importerFunc) Import(path string) (*types.Package, error) { return f(path) }

// This finds in seconds most of what make cross, which compiles every dependency again, finds in minutes.
func TestTheCodeTypeChecksOnOtherSystems(t *testing.T) {
	portable := []string{"./sandbox", "./sandbox/mock", "./sandbox-http"}
	for system, patterns := range map[string][]string{"darwin/arm64": {"work"}, "windows/amd64": {"work"}, "js/wasm": portable, "wasip1/wasm": portable} {
		t.Run(system, func(t *testing.T) {
			goos, arch, _ := strings.Cut(system, "/")
			list := goTool(t, append([]string{"GOOS=" + goos, "GOARCH=" + arch, "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap"}, patterns...)...)
			fset, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
			// Each package comes after those that it imports.
			for d := json.NewDecoder(bytes.NewReader(list)); d.More(); {
				var p struct {
					ImportPath, Dir string
					GoFiles         []string
					ImportMap       map[string]string
				}
				require.NoError(t, d.Decode(&p))
				if checked[p.ImportPath] != nil {
					continue
				}
				var files []*ast.File
				for _, name := range p.GoFiles {
					file, err := parser.ParseFile(fset, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
					require.NoError(t, err)
					files = append(files, file)
				}
				config := types.Config{
					IgnoreFuncBodies: !below(p.ImportPath, repo), Sizes: types.SizesFor("gc", arch),
					Importer: importerFunc(func(path string) (*types.Package, error) { return checked[cmp.Or(p.ImportMap[path], path)], nil }),
				}
				var err error
				checked[p.ImportPath], err = config.Check(p.ImportPath, fset, files, nil)
				require.NoError(t, err)
			}
			require.Contains(t, checked, seam)
		})
	}
}
