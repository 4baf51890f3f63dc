//go:build linux

package docs

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var imports = regexp.MustCompile(`(?ms)^import (\(.*?^\)|[^\n]*)\n`)

// TestGoCompiles type-checks each block after testdata/context.txt, which
// declares what the text around a block takes as given.
func TestGoCompiles(t *testing.T) {
	given, err := os.ReadFile("testdata/context.txt")
	require.NoError(t, err)
	args := []string{"list", "-trimpath", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}
	for _, m := range regexp.MustCompile(`"(.*)"`).FindAllStringSubmatch(imports.FindString(string(given)), -1) {
		args = append(args, m[1])
	}
	list := exec.CommandContext(t.Context(), "go", args...)
	list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=0"), t.Output()
	out, err := list.Output()
	require.NoError(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	files := token.NewFileSet()
	config := types.Config{
		Importer: importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) }),
		Error: func(err error) {
			// A fragment leaves things unused, and lacks its function's end.
			if !regexp.MustCompile(`and not used|missing return`).MatchString(err.Error()) {
				t.Error(err)
			}
		},
	}

	for _, b := range blocks(t, "go") {
		for line := range strings.Lines(imports.FindString(b.text)) {
			require.Contains(t, string(given), strings.TrimPrefix(line, "import "), "%s imports what context.txt does not", b)
		}
		text := imports.ReplaceAllStringFunc(b.text, func(s string) string { return strings.Repeat("\n", strings.Count(s, "\n")) })
		text = fmt.Sprintf("//line /%s:%d\n%s", b.page, b.line, text)
		file, err := parser.ParseFile(files, "context.txt", string(given)+text, 0)
		if err != nil {
			file, err = parser.ParseFile(files, "context.txt", string(given)+"func _() error {\n"+text+"}", 0)
		}
		require.NoError(t, err)
		_, _ = config.Check("docs", files, []*ast.File{file}, nil) // config.Error has them all
	}
}
