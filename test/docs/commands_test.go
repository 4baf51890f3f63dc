//go:build linux

package docs

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandseam/sandseam/test/internal/need"
)

// prelude gives a block a small project. The programs are built already, so
// make only checks that the checkout has the target.
const prelude = `set -euo pipefail
ip link set lo up
git init -q && git add -A && git commit -qm 'A project' && ln -s "$BIN" bin && echo /bin >>.git/info/exclude
make() { for target; do [[ $target == *=* ]] || grep -q "^$target:" "$TOP/Makefile"; done; }
`

func TestCommands(t *testing.T) {
	bin := need.PublicDir(t)
	for _, program := range []string{"sandseam", "sandboxd"} {
		require.NoError(t, os.Symlink(need.Command(t, program), filepath.Join(bin, program)))
	}
	t.Run("flags", func(t *testing.T) { flagsExist(t, bin) })
	for _, b := range blocks(t, "sh") {
		t.Run(b.String(), func(t *testing.T) {
			t.Parallel()
			if b.excuse != "" {
				t.Skip("not run: " + b.excuse)
			}
			run(t, bin, b.text)
		})
	}
}

// run has only loopback, and ends all that the script started.
func run(t *testing.T, bin, script string) {
	if os.Getuid() != 0 {
		need.Lacks(t, "root, for a network namespace")
	}
	home := need.PublicDir(t)
	project := filepath.Join(home, "project")
	require.NoError(t, os.CopyFS(project, os.DirFS("testdata/project")))
	require.NoError(t, os.WriteFile(home+"/.gitconfig", []byte("[user]\nname = Test\nemail = test@example.invalid\n"), 0o644))
	checkout, err := filepath.Abs(top)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "unshare", "--net", "--pid", "--mount-proc", "--kill-child", "bash", "-c", prelude+"set -x\n"+script)
	cmd.Dir, cmd.Env = project, []string{
		"HOME=" + home, "PATH=" + bin + ":" + os.Getenv("PATH"), "BIN=" + bin, "TOP=" + checkout, "SANDSEAM_GUEST_DIR=" + os.Getenv("SANDSEAM_GUEST_DIR"),
	}
	cmd.Stdin = strings.NewReader("y\n")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// flagsExist checks every use of the two programs, also in the text and in blocks that cannot run here.
func flagsExist(t *testing.T, bin string) {
	use, flag := regexp.MustCompile("(?m)(?:^ *|`|bin/)(sandseam(?: [a-z]+)|sandboxd) ([^`\n]*)"), regexp.MustCompile(`(?:^| )--?([a-z][a-z-]+)`)
	helps := map[string]string{}
	for page, text := range pages(t) {
		for _, m := range use.FindAllStringSubmatch(strings.ReplaceAll(text, "\\\n", ""), -1) {
			own, _, _ := strings.Cut(" "+m[2], " -- ")
			own, _, _ = strings.Cut(own, " | ")
			for _, f := range flag.FindAllStringSubmatch(own, -1) {
				if helps[m[1]] == "" {
					words := append(strings.Fields(m[1]), "--help")
					out, _ := exec.Command(filepath.Join(bin, words[0]), words[1:]...).CombinedOutput()
					helps[m[1]] = string(out) + " --help "
				}
				assert.True(t, regexp.MustCompile(`\s--?`+f[1]+`[\s[]`).MatchString(helps[m[1]]), "%s: %s has no --%s", page, m[1], f[1])
			}
		}
	}
}
